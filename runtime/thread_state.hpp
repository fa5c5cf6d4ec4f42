// What the library keeps for each thread.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hf {

// Small host blocks are counted here and added to the shared counters in batches.
struct ThreadCounters {
  std::uint32_t allocations = 0;
  std::uint32_t huge_allocations = 0;
  std::uint64_t added_bytes = 0;  // How much of the thread's heap_bytes() the shared counter has.
};

struct ThreadState {
  void* (*direct_malloc)(std::size_t) = nullptr;  // See host::direct_malloc_for_thread.
  bool is_reentrant = false;                      // Its allocations are the library's or a hook's own.
  bool is_bound = false;                          // To its arena, where the policy or a limit needs particular ones.
  bool exit_is_watched = false;                   // Its counters will be added when it ends.
  bool hit_limit = false;                         // HOST_LIMIT refused memory during this call.
  std::uint32_t number = 0;                       // Spreads threads over arenas; 0 until needed.
  ThreadCounters counters;
  bool has_counted_heap = false;
};

// shim/arch/ knows the name, and where these two are.
static_assert(offsetof(ThreadState, is_reentrant) == 8 && offsetof(ThreadState, counters.allocations) == 16);
[[gnu::tls_model("initial-exec"),
  gnu::used]] inline constinit thread_local ThreadState this_thread asm("hugefirst_thread");

// What lies in the static thread-local block is as far from this_thread in every thread.
template <class Value>
Value& beside_this_thread(std::uintptr_t offset) noexcept {
  return *reinterpret_cast<Value*>(reinterpret_cast<std::uintptr_t>(&this_thread) + offset);
}

// The allocations of a stretch of code skip the hooks, the counts of calls and the trace.
class ReentrancyGuard {
 public:
  ReentrancyGuard() noexcept { this_thread.is_reentrant = true; }
  ReentrancyGuard(const ReentrancyGuard&) = delete;
  ReentrancyGuard& operator=(const ReentrancyGuard&) = delete;
  ~ReentrancyGuard() { this_thread.is_reentrant = was_reentrant_; }

 private:
  bool was_reentrant_ = this_thread.is_reentrant;
};

}  // namespace hf

// What the library keeps for each thread.
#pragma once

#include <hugefirst/hook.h>

#include <cstdint>
#include <optional>

#include "core/policy.hpp"
#include "core/settle.hpp"
#include "core/space.hpp"

namespace hf {

struct AllocationCall;
struct ReleaseCall;

// One dispatch down the chain: what the built-in hooks need beyond the public request, which a hook may have copied.
struct Dispatch {
  const AllocationCall* allocation = nullptr;     // The intercepted CUDA call, for the hook that makes it.
  const ReleaseCall* release = nullptr;           // During an allocation: how to undo it.
  void* old_block = nullptr;                      // realloc: the host hook may resize this instead of making a block.
  const void* found_caller = nullptr;             // Kept once the stack has been walked.
  const hugefirst_next* release_chain = nullptr;  // The way back for the block so far; null during a release.
  void* builtin_block = nullptr;                  // What the built-in hook gave.
  void* direct_block = nullptr;                   // The same, if it needs nothing but jemalloc's free.
  std::optional<Settle> settle{};                 // A rule's.
  bool seen_by_users = false;

  bool has_releasing_hook = false;  // It may wrap or keep the new block, so that has to be another one.
  bool has_resized = false;

  // For the trace.
  bool is_traced = false;
  bool was_cache_hit = false;
  std::uint32_t policy = 0;  // As the last hook to be called saw it.
  std::uint64_t serial = 0;  // Of virtual memory, whose handle may be used again while it lives.

  bool may_resize() const noexcept { return old_block != nullptr && !has_releasing_hook && !has_resized; }
};

// Small host blocks are counted here and added to the shared counters in batches.
struct ThreadCounters {
  std::uint64_t added_bytes = 0;  // How much of the thread's heap_bytes() the shared counter has.
  std::uint32_t allocations = 0;
  std::uint32_t huge_allocations = 0;
};

struct DeferredDestructor;

struct ThreadState {
  Dispatch* dispatch = nullptr;                   // Set inside the chain, where allocations are the hooks' own.
  void* (*direct_malloc)(std::size_t) = nullptr;  // See host::direct_malloc_for_thread.
  bool is_bound = false;                          // To its arena, where the policy or a limit needs particular ones.
  bool exit_is_watched = false;                   // watch_thread_exit() has been called.
  bool avoids_fast_path = false;                  // It has a host policy of its own, or has left the hooks.
  bool has_left_hooks = false;                    // The hooks' thread_local objects are destroyed.
  bool hit_limit = false;                         // HOST_LIMIT refused memory during this call.
  int driver_error = 0;      // The driver's last refusal during this call, which hooks cannot pass up.
  std::uint32_t number = 0;  // Spreads threads over arenas; 0 until needed.
  ThreadCounters counters;
  PerSpace<std::optional<Policy>> scope_policy{};
  DeferredDestructor* deferred = nullptr;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState this_thread;

// What lies in the static thread-local block is as far from this_thread in every thread.
template <class Value>
Value& beside_this_thread(std::uintptr_t offset) noexcept {
  return *reinterpret_cast<Value*>(reinterpret_cast<std::uintptr_t>(&this_thread) + offset);
}

// errno without libc's function call. Set at start-up.
inline constinit std::uintptr_t errno_offset = 0;
inline int& thread_errno() noexcept { return beside_this_thread<int>(errno_offset); }

class KeptErrno {
 public:
  KeptErrno() noexcept = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { place_ = value_; }

 private:
  int& place_ = thread_errno();
  int value_ = place_;
};

// Makes the allocations of a stretch of code the library's own, as they are inside the chain.
class ReentrancyGuard {
 public:
  explicit ReentrancyGuard(Dispatch& dispatch) noexcept { this_thread.dispatch = &dispatch; }
  ReentrancyGuard(const ReentrancyGuard&) = delete;
  ReentrancyGuard& operator=(const ReentrancyGuard&) = delete;
  ~ReentrancyGuard() { this_thread.dispatch = outer_; }

 private:
  Dispatch* outer_ = this_thread.dispatch;
};

// Has its counters added, and deferred destructors run, when this thread ends.
void watch_thread_exit() noexcept;

// A hook's thread_local object has to outlast the frees that the program's own destructors make. False without memory.
bool defer_thread_destructor(void (*destroy)(void*), void* object) noexcept;
void run_deferred_destructors() noexcept;

}  // namespace hf

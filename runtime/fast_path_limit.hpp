// The comparisons behind which all rare work hides: start-up, policies, hooks, counting and `off`.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

// shim/arch/ reads these. All start at zero, which sends every call the long way.
extern "C" {
[[gnu::visibility("hidden")]] extern std::atomic<std::size_t>
    hugefirst_malloc_limit;  // A smaller request goes straight to jemalloc.
[[gnu::visibility("hidden")]] extern std::atomic<std::size_t> hugefirst_sampled_limit;  // The same, between samples.
[[gnu::visibility("hidden")]] extern std::atomic<std::size_t> hugefirst_counted_limit;  // The same, once it is counted.
[[gnu::visibility("hidden")]] extern std::atomic<std::uintptr_t>
    hugefirst_free_mask;  // So does a pointer that has one of these bits.
}

namespace hf::fast_path {

// A smaller request needs no chain, though it may need counting or a particular arena.
alignas(64) inline constinit std::atomic<std::size_t> unchained_bytes = 0;

// A smaller one would meet no hook, rule or thread's policy there.
inline constinit std::atomic<std::size_t> unhooked_bytes = 0;

enum class Reason { policy, hooks, trace, count };

// Requests of this size and more have to go down the chain.
void set_limit(Reason reason, std::size_t bytes) noexcept;

// At the end of start-up, and when a trace or counting begins or ends. Frees that are not direct stay so.
enum class Path { direct, sampled, counted, indirect };
void open(Path malloc_path, Path free_path, std::size_t sampling_limit_bytes) noexcept;

// A thread's own policy needs the chain at every size, for as long as any thread has one.
void enter_scope() noexcept;
void leave_scope() noexcept;

// In a forked child, which has lost the other threads.
void keep_scopes(std::size_t count) noexcept;

// To be called before handing out a block that needs more than jemalloc's free. The better such blocks are aligned,
// the fewer other pointers free() has to inspect with them.
inline void inspect_on_free(const void* block) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  if ((address & hugefirst_free_mask.load(std::memory_order_relaxed)) != 0) [[unlikely]]
    hugefirst_free_mask &= (address - 1) & ~address;
}

// The same for blocks that are aligned but for these bits.
inline void ignore_on_free(std::uintptr_t bits) noexcept {
  if ((bits & hugefirst_free_mask.load(std::memory_order_relaxed)) != 0) hugefirst_free_mask &= ~bits;
}

inline bool needs_no_chain(std::size_t size) noexcept { return size < unchained_bytes.load(std::memory_order_acquire); }

inline bool is_direct(std::size_t size) noexcept {
  return size < hugefirst_malloc_limit.load(std::memory_order_acquire);
}

inline bool is_direct_once_counted(std::size_t size) noexcept {
  return size < hugefirst_counted_limit.load(std::memory_order_acquire);
}

inline bool is_direct(const void* block) noexcept {
  return (reinterpret_cast<std::uintptr_t>(block) & hugefirst_free_mask.load(std::memory_order_acquire)) != 0;
}

}  // namespace hf::fast_path

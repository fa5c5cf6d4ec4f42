// The rank of every lock in the library. A thread takes only locks that come later than all that it holds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "os/check.hpp"
#include "os/mutex.hpp"

namespace hf {

enum class Lock : std::size_t {
  // Only these two are held during a call to the driver, to a user's hook or to the recorder. A forked child resets
  // them.
  peer_access,
  pinning,

  // fork() takes these, then jemalloc's own, and then the next group.
  hooks,
  links,
  regions,
  fast_path_limit,
  cuda_tables,
  release_chains,
  settled,
  prefault,
  medium,  // Each arena has a mutex of this rank. The common one is for choosing among them.

  // jemalloc calls into the holders of these with its own locks held.
  extents,
  page_pool,

  // The recorder keeps its mutex in memory that a forked child finds zeroed, so fork() does not take it.
  trace,
};

inline constexpr Lock first_inner_lock = Lock::hooks;
inline constexpr Lock first_lock_under_jemalloc = Lock::extents;
inline constexpr Lock first_trace_lock = Lock::trace;

namespace locks {

constexpr std::size_t rank_of(Lock lock) noexcept { return static_cast<std::size_t>(lock); }

struct alignas(64) PaddedMutex : os::Mutex {};
inline constinit std::array<PaddedMutex, rank_of(first_trace_lock)> mutexes{};

// A bit for each rank. Kept only in a build with checks.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local std::uint32_t held_ranks = 0;

inline bool holds_none_from(Lock lock) noexcept { return held_ranks >> rank_of(lock) == 0; }
inline bool holds(Lock lock) noexcept { return (held_ranks >> rank_of(lock) & 1U) != 0; }

inline void take(Lock lock, os::Mutex& mutex) noexcept {
  HF_ASSERT(holds_none_from(lock));
  mutex.lock();
  if constexpr (has_checks) held_ranks |= 1U << rank_of(lock);
}

// For a caller that must not wait, and holds no other lock.
inline bool try_take(Lock lock, os::Mutex& mutex) noexcept {
  if (!mutex.try_lock_briefly()) return false;
  if constexpr (has_checks) held_ranks |= 1U << rank_of(lock);
  return true;
}

inline void drop(Lock lock, os::Mutex& mutex) noexcept {
  HF_ASSERT(holds(lock));
  if constexpr (has_checks) held_ranks &= ~(1U << rank_of(lock));
  mutex.unlock();
}

template <Lock from, Lock until>
void take_all() noexcept {
  for (std::size_t rank = rank_of(from); rank < rank_of(until); ++rank) take(Lock{rank}, mutexes[rank]);
}

template <Lock from, Lock until>
void drop_all() noexcept {
  for (std::size_t rank = rank_of(from); rank < rank_of(until); ++rank) drop(Lock{rank}, mutexes[rank]);
}

// Another thread of the parent may have held them.
inline void reset_outer_in_child() noexcept {
  for (std::size_t rank = 0; rank < rank_of(first_inner_lock); ++rank) std::construct_at(&mutexes[rank]);
}

}  // namespace locks

class [[nodiscard]] HeldLock {
 public:
  HeldLock(Lock lock, os::Mutex& mutex) noexcept : lock_(lock), mutex_(mutex) { locks::take(lock, mutex); }
  HeldLock(const HeldLock&) = delete;
  HeldLock& operator=(const HeldLock&) = delete;
  ~HeldLock() { locks::drop(lock_, mutex_); }

 private:
  Lock lock_;
  os::Mutex& mutex_;
};

inline HeldLock hold(Lock lock) noexcept { return {lock, locks::mutexes[locks::rank_of(lock)]}; }

// Runs `work` if the lock can be had without waiting.
template <class Work>
void if_free(Lock lock, os::Mutex& mutex, Work work) noexcept {
  if (!locks::try_take(lock, mutex)) return;
  work();
  locks::drop(lock, mutex);
}

}  // namespace hf

// Every lock in the library, in the order in which they nest. fork() takes all but the first two, in this order.
#pragma once

#include <array>
#include <cstddef>
#include <mutex>

#include "os/mutex.hpp"

namespace hf {

// None is held during a call to a user's hook, and only the first two during one to the driver.
enum class Lock : std::size_t {
  peer_access,
  pinning,
  hooks,
  links,
  fast_path_limit,
  cuda_tables,
  release_chains,
  settled,
  fills,
  // jemalloc's own locks come here: it calls into the holders of the rest.
  extents,
  page_pool,
  count
};

inline constexpr Lock first_lock_under_jemalloc = Lock::extents;

struct alignas(64) PaddedMutex : os::Mutex {};
inline constinit std::array<PaddedMutex, static_cast<std::size_t>(Lock::count)> mutexes{};

[[nodiscard]] inline std::lock_guard<os::Mutex> hold(Lock lock) noexcept {
  return std::lock_guard<os::Mutex>(mutexes[static_cast<std::size_t>(lock)]);
}

template <Lock from, Lock until>
void lock_all() noexcept {
  for (auto i = static_cast<std::size_t>(from); i < static_cast<std::size_t>(until); ++i) mutexes[i].lock();
}

template <Lock from, Lock until>
void unlock_all() noexcept {
  for (auto i = static_cast<std::size_t>(from); i < static_cast<std::size_t>(until); ++i) mutexes[i].unlock();
}

}  // namespace hf

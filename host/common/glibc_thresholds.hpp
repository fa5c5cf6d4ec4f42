// The two thresholds by which glibc's malloc gives memory back. They tell which freed memory glibc would keep too, and
// they are how a program asks for memory back at once.
#pragma once

#include <atomic>
#include <cstddef>

#include "core/size.hpp"

namespace hf::glibc {

// A longer block is a mapping of its own, and goes at its free.
inline constinit std::atomic<std::size_t> mmap_threshold_bytes = 128 * KiB;

// A free stretch of this length at the end of the heap goes too.
inline constinit std::atomic<std::size_t> trim_threshold_bytes = 128 * KiB;

// Once the program or its user has set one, they no longer rise, and we keep no more than glibc would.
inline constinit std::atomic<bool> are_set = false;

// Both rise with the longest mapping that has been freed.
inline void note_freed(std::size_t bytes) noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  if (bytes <= mmap_threshold_bytes.load(relaxed) || bytes > 32 * MiB + max_page_bytes || are_set.load(relaxed)) return;
  mmap_threshold_bytes.store(bytes, relaxed);
  trim_threshold_bytes.store(2 * bytes, relaxed);
}

// Whether a freed block may join so much that is kept already.
inline bool may_keep(std::size_t bytes, std::size_t kept_bytes) noexcept {
  return !are_set.load(std::memory_order_relaxed) ||
         (bytes <= mmap_threshold_bytes && bytes + kept_bytes <= trim_threshold_bytes);
}

// mallopt. False for what we cannot honour, such as a request never to give memory back.
bool set(int parameter, int value) noexcept;

// MALLOC_TRIM_THRESHOLD_ and its relatives, and the same in GLIBC_TUNABLES.
void read_environment(char** environment) noexcept;

}  // namespace hf::glibc

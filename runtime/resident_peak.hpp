// Following the resident size for the statistics. There is no thread: it is looked at when memory is taken or given up.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/resident.hpp"
#include "core/size.hpp"

namespace hf::resident_peak {

// Is told the peak so far and the time, by one thread at a time.
using Follower = void (*)(std::uint64_t peak_bytes, std::uint64_t microseconds) noexcept;

void start(Follower follower) noexcept;
void restart_in_child() noexcept;

// What is known so far; and the same after stopping, and measuring once more.
ResidentPeak so_far() noexcept;
ResidentPeak finish() noexcept;

inline constinit std::atomic<bool> is_on = false;
inline constinit thread_local std::size_t moved_bytes = 0;

void look(bool is_falling) noexcept;

// Counts bytes that are about to be given up or have just been taken, and returns whether it is time to look.
inline bool is_due(std::size_t bytes) noexcept {
  return is_on.load(std::memory_order_relaxed) && (moved_bytes += bytes + min_page_bytes) >= 512 * KiB;
}

inline void note_change(std::int64_t bytes) noexcept {
  if (is_due(bytes < 0 ? 0 - static_cast<std::size_t>(bytes) : static_cast<std::size_t>(bytes))) [[unlikely]]
    look(bytes < 0);
}

}  // namespace hf::resident_peak

// What to ask the driver for, and what that costs on the device.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "core/policy.hpp"
#include "core/size.hpp"

namespace hf::device_sizes {

inline constexpr std::size_t page = 2 * MiB;
inline constexpr std::size_t p2p_page = 64 * KiB;

// The driver packs blocks up to this size into shared pages, in steps of `step`. Larger ones get whole pages.
inline constexpr std::size_t max_packed = MiB;
inline constexpr std::size_t step = 512;

constexpr std::size_t footprint(std::size_t size) noexcept { return round_up(size, size > max_packed ? page : step); }

// The size that a policy asks for. Passing Pages::normal for a huge request gives its fall-back.
constexpr std::size_t for_policy(std::size_t size, Pages pages, Policy policy) noexcept {
  if (pages != Pages::normal) return round_up(size, page);
  return policy.is_p2p() ? round_up(size, p2p_page) : size;
}

// The most that can be asked for with this much room.
constexpr std::size_t largest_within(std::size_t room) noexcept {
  return room >= page ? round_down(room, page) : round_down(std::min(room, max_packed), step);
}

// The largest size in a pinned block's class. There are four classes to a doubling, so it is less than a quarter more.
// Device blocks have no classes: a live block's padding could not be taken back when the GPU fills up.
constexpr std::size_t pinned_class_of(std::size_t size) noexcept {
  const std::size_t bytes = round_up(size, step);
  return round_up(bytes, std::bit_floor(bytes) / 4);
}

}  // namespace hf::device_sizes

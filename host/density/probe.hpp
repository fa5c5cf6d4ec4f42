// Measures how much of a range the program uses.
//
// On normal pages the kernel knows. A huge page, or one that another block has used, is resident as a whole, so there
// we read a few places, the *points*, and see whether they have changed.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "core/span.hpp"
#include "host/density/tuning.hpp"
#include "os/sandbox.hpp"

namespace hf::density::probe {

// Once it has registered pages with userfaultfd, a look at one could wait for its handler.
inline constinit std::atomic<bool> program_serves_faults = false;

// Otherwise the kernel is not asked, and nothing looks dense.
inline bool is_allowed() noexcept {
  return !os::sandbox::is_confined() && !program_serves_faults.load(std::memory_order_relaxed);
}

std::size_t resident_bytes(Span pages) noexcept;

constexpr bool is_dense(std::size_t used_bytes, std::size_t bytes) noexcept {
  return bytes != 0 && used_bytes >= bytes - bytes / tuning::unused_divisor;
}

// A bit for each point of a granule.
using Points = std::uint8_t;
inline constexpr Points all_points = UINT8_MAX;
static_assert(huge_page_bytes / tuning::point_bytes == 8);

constexpr std::size_t bytes_of(Points points) noexcept {
  return static_cast<std::size_t>(std::popcount(points)) * tuning::point_bytes;
}

// Where the points of one granule lie. That differs between granules, so that no stride of the program's hits or misses
// them all, and goes by a salt, so that it can stay the same when the pages move.
struct Layout {
  std::uintptr_t granule;
  std::uint16_t salt;

  Span place(unsigned point) const noexcept;

  // Those that lie wholly in a part of the granule.
  Points points_in(Span part) const noexcept;
};

// Those of them whose page is resident.
Points resident(Layout layout, Points asked) noexcept;

// A canary is a pattern of ours. In pages that hold old data, the program's writing shows only by its going.
void write_canaries(Layout layout, Points points) noexcept;

// Those that have lost their canary, or have none and whose page holds more than zeros. Zeros that the program has
// written over zeros do not show.
Points written(Layout layout, Points asked, Points with_canary) noexcept;

void restart_in_child() noexcept;

}  // namespace hf::density::probe

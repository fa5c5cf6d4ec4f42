// The medium heap's blocks above 1 MiB, in the page map, so that they can be found without a lock.
//
// At most one starts in each half of a granule. Its entry has the page that it starts in, and how many it has.
#pragma once

#include "core/span.hpp"
#include "runtime/page_map.hpp"

namespace hf::medium::long_blocks {

inline constexpr std::size_t max_granule_pages = huge_page_bytes / min_page_bytes;

// No block is longer, with its padding and room to grow.
inline constexpr std::size_t max_bytes = 40 * MiB;

inline std::atomic<std::uint32_t>& entry_at(std::uintptr_t address) noexcept {
  return page_map::at(to_pointer(address)).long_blocks[address / MiB % 2];
}

inline void note(Span block) noexcept {
  const Span pages = block.outer(page_bytes);
  const std::size_t entry = pages.size() / page_bytes * max_granule_pages + pages.start % huge_page_bytes / page_bytes;
  entry_at(block.start).store(static_cast<std::uint32_t>(entry), std::memory_order_relaxed);
}

inline void forget(Span block) noexcept { entry_at(block.start).store(0, std::memory_order_relaxed); }

// The pages of the one that starts in the same half of a granule of the medium heap; empty if none does.
inline Span starting_near(std::uintptr_t address) noexcept {
  const std::size_t entry = entry_at(address).load(std::memory_order_relaxed);
  const std::uintptr_t start = round_down(address, huge_page_bytes) + entry % max_granule_pages * page_bytes;
  return {start, start + entry / max_granule_pages * page_bytes};
}

inline bool has(std::uintptr_t address) noexcept {
  for (std::uintptr_t near = address;
       address - near <= max_bytes && page_map::use_of(to_pointer(near)) == Granule::Use::medium; near -= MiB) {
    if (!(starting_near(near) & Span{address, address + 1}).empty()) return true;
  }
  return false;
}

}  // namespace hf::medium::long_blocks

// Under auto, a heap of small blocks grows on huge pages once it is large. Blocks of up to a page leave none untouched.
#pragma once

#include <cstddef>

namespace hf::small_heap {

// Fixed at start-up.
inline constinit bool may_turn_huge = false;

// For each region that an arena maps for blocks.
void note_region(void* start, std::size_t length, std::size_t arena_bytes, std::size_t arenas) noexcept;

// Before jemalloc gives pages back. The kernel would otherwise fill the holes again, in the background.
void note_purge(void* start, std::size_t length) noexcept;

}  // namespace hf::small_heap

// Under auto, a heap of small blocks that is seen to fill grows on huge pages. This needs no thread.
#pragma once

#include <cstddef>

#include "host/auto/density.hpp"

namespace hf::small_heap {

// Fixed at start-up.
inline constinit bool follows_density = false;

// For each region that jemalloc maps for blocks. They grow with their arena, and are used from the start on.
void note_region(char* start, std::size_t length, const density::Probe& memory) noexcept;

// Before jemalloc gives pages back. The kernel would otherwise fill the holes again, in the background.
void note_purge(void* start, std::size_t length) noexcept;

}  // namespace hf::small_heap

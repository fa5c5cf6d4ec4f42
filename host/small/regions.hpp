// Huge pages for the small blocks under auto. Blocks of up to a page leave none untouched, so there is nothing to
// predict: an arena's regions are dense but for the one that it has only begun.
#pragma once

#include "core/span.hpp"

namespace hf::regions {

// Fixed at start-up.
inline constinit bool may_turn_huge = false;

// For each one that an arena maps for blocks, when it has so many bytes in use.
void note_new(Span region, unsigned arena, std::size_t arena_bytes) noexcept;

}  // namespace hf::regions

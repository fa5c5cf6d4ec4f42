// Fresh parts of large blocks, followed as the program fills them.
//
// A part starts on normal pages. Once a granule is seen to be full, a window beyond it turns huge. The window moves on
// as data shows in it, or else when the granule at its end is full. Inside a window, an idle core can fault pages in
// ahead of the writer.
#pragma once

#include <cstddef>

#include "host/auto/density.hpp"

namespace hf::fills {

struct Fresh {
  char* block;
  char *start, *end;  // Whole granules.
  char* huge_end;     // Up to here it has been advised already.
  density::Contents contents;
  bool will_be_filled;  // By what its site did before.
};

void follow(const Fresh& fresh) noexcept;

// Before a block is freed or resized. Waits until the helper has let go of it.
void forget(const void* block) noexcept;
void forget_all() noexcept;

// For the helper thread. A thorough look also finds fills that start in the middle, as those of several threads do.
enum class Look { quick, thorough };
enum class Seen { no_fills, nothing_new, progress };
Seen look(Look how, const density::Probe& memory) noexcept;

// Whether to fault ahead. Set before the helper starts.
inline constinit bool has_idle_core = false;

}  // namespace hf::fills

// An idle core faults a large block's advised pages in, while the program fills those before them. That hides the time
// in which the kernel zeroes them, for the part of a block that the budget does not allow to be on reused pages.
#pragma once

#include "core/span.hpp"

namespace hf::prefault {

// Returns whether the background thread should be woken. One block is worked on at a time.
bool request(Span granules) noexcept;

// Before a block is freed or resized. Waits until the background thread has let go of it.
void cancel(Span granules) noexcept;

// For the background thread: does one granule, and returns false if there was none.
bool step() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::prefault

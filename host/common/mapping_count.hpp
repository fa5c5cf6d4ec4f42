// A process may have only so many mappings, usually 65,530. Each hole that we leave takes one, and so does each change
// of advice and each piece that we move. So all of those stop while the kernel's count is above a third of the limit.
#pragma once

namespace hf::mapping_count {

// For a call that may add up to two.
void note_change() noexcept;

// Counts them again if there have been enough changes to matter. It may read a file.
void update() noexcept;

bool is_high() noexcept;

}  // namespace hf::mapping_count

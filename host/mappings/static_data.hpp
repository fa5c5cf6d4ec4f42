// The zeroed data of the program and its libraries, which the loader maps and unmaps where we cannot see.
#pragma once

namespace hf::mappings {

// Catches up with the modules that have come or gone since the last call. It takes the loader's lock.
void note_static_data() noexcept;

// After a fork among threads, one of which may have left that lock held.
void leave_static_data_in_child() noexcept;

}  // namespace hf::mappings

// The zeroed data of the program and its libraries, which the loader maps and unmaps where we cannot see.
#pragma once

#include <link.h>

namespace hf::mappings {

// For a module and those that were loaded after it, which include the ones that it needs. With a loader::ListReader.
void note_static_data_from(const link_map& first) noexcept;

// After dlclose.
void note_closed_modules() noexcept;

}  // namespace hf::mappings

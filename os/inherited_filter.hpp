#pragma once

namespace hf::os::sandbox {

// At start-up: sets has_inherited_filter.
void look_for_inherited_filter(char** environment) noexcept;

}  // namespace hf::os::sandbox

// The configuration, from the settings files and the environment.
#pragma once

namespace hf {

// Allocates nothing.
void read_options(char** environment) noexcept;

}  // namespace hf

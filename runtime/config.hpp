#pragma once

#include "core/options.hpp"

namespace hf {

// Written once, by the first call that enters the library.
inline constinit Config config;

}  // namespace hf

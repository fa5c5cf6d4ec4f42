#pragma once

#include "core/live.hpp"

namespace hf {

// Under HUGEFIRST_LIVE, shim/live.cpp puts shared memory in the place of this page.
inline constinit LiveFigures live_figures{};

}  // namespace hf

#pragma once

#include "core/live.hpp"

namespace hf {

// Under HUGEFIRST_LIVE, shim/live.cpp puts shared memory in the place of this page.
struct alignas(max_page_bytes) LivePage : LiveFigures {};
inline constinit LivePage live_figures{};

}  // namespace hf

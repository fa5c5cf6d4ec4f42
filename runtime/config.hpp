#pragma once

#include <atomic>

#include "core/options.hpp"

namespace hf {

// Written once, by the first call that enters the library.
inline constinit Config config;

// Once that call has made every part ready.
inline constinit std::atomic<bool> has_started = false;

}  // namespace hf

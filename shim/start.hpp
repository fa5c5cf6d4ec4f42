// Start-up. The first malloc can come before any constructor, ours and libc's included.
#pragma once

#include "runtime/config.hpp"

namespace hf {

// False for a call that start-up itself has made, which has to do without the rest of the library.
bool start_now() noexcept;

inline bool ensure_started() noexcept { return has_started.load(std::memory_order_acquire) || start_now(); }

}  // namespace hf

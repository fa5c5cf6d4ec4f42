// The built-in hook of the device space.
#pragma once

#include <hugefirst/hook.h>

#include "gpu/cuda/contexts.hpp"

namespace hf::device {

extern const hugefirst_hook hook;

void forget_context(const Context& context) noexcept;

}  // namespace hf::device

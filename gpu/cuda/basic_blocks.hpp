// cuMemAlloc under a policy.
#pragma once

#include <hugefirst/hook.h>

#include "gpu/cuda/driver_call.hpp"

namespace hf::device {

DriverAllocation allocate_basic(const hugefirst_request& request, const Context& context) noexcept;

}  // namespace hf::device

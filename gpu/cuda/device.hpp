// The allocator of the device space.
#pragma once

#include <hugefirst/hook.h>

#include "gpu/cuda/driver_call.hpp"

namespace hf::device {

DriverAllocation allocate(const hugefirst_request& request, const AllocationCall& call) noexcept;
CUresult release(void* address, const ReleaseCall& call) noexcept;

void forget_context(const Context& context) noexcept;

}  // namespace hf::device

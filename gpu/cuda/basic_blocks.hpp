// cuMemAlloc under a policy.
#pragma once

#include <hugefirst/hook.h>

#include "gpu/cuda/contexts.hpp"

namespace hf::device {

CUresult allocate_basic(const hugefirst_request& request, const Context& context, hugefirst_block& out) noexcept;

}  // namespace hf::device

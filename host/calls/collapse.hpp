// The program's MADV_COLLAPSE, which the kernel refuses wherever we have advised against huge pages.
#pragma once

#include "core/span.hpp"

namespace hf::collapse {

// After the kernel has answered EINVAL. Returns what it would have answered without our advice: 0, or minus the error.
long past_our_advice(Span pages) noexcept;

}  // namespace hf::collapse

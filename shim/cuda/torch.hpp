// PyTorch cuts its tensors out of large segments, so the driver's calls do not tell who holds a GPU's memory. But its
// allocator reports each tensor to a function in another of its libraries, and under a trace we listen in.
#pragma once

#include <link.h>

namespace hf::cuda::torch {

// Does nothing without a trace, or for any module but a release of libc10_cuda that has those calls.
void bind(const link_map& module) noexcept;

}  // namespace hf::cuda::torch

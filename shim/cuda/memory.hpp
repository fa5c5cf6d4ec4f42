// Device and pinned calls down the chain and back, with the driver's result at the end.
#pragma once

#include <hugefirst/hook.h>

#include "core/space.hpp"
#include "gpu/cuda/driver_call.hpp"

namespace hf::cuda {

// What CUDA promises of cuMemAlloc.
inline constexpr std::size_t device_alignment = 256;

struct Outcome {
  int status;       // For the C interface.
  CUresult result;  // For the driver's.
  void* address;
};

// `undo` is for a hook that refuses a block after the driver has made it.
Outcome allocate(const hugefirst_request& request, const AllocationCall& call, const ReleaseCall& undo) noexcept;

// `stream` is that of cuMemFreeAsync.
CUresult release(Space space, void* address, const ReleaseCall& call, CUstream stream = nullptr) noexcept;

// cuMemAlloc or cuMemHostAlloc, and cuMemFree or cuMemFreeHost.
Outcome allocate_basic(hugefirst_request request, unsigned int flags) noexcept;
CUresult release_basic(Space space, void* address) noexcept;

}  // namespace hf::cuda

// Programs find the driver's functions by name too. We let the real lookup answer, then swap by the pointer's identity,
// which keeps versions, per-thread-stream variants and future ABIs right.
#pragma once

#include "shim/cuda/intercepted.hpp"

namespace hf::cuda {

// Our stand-in for what cuGetProcAddress found, or the same pointer.
void* stand_in_for(void* function, const char* name, int version) noexcept;

CUresult resolve(auto real, const char* name, void** out, int version, auto... rest) noexcept {
  const CUresult result = real(name, out, version, rest...);
  if (result == CUDA_SUCCESS && out != nullptr && *out != nullptr) *out = stand_in_for(*out, name, version);
  return result;
}

}  // namespace hf::cuda

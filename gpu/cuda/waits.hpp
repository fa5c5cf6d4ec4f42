// The waits that the driver's frees make, for the frees that do not reach it.
#pragma once

#include "gpu/cuda/contexts.hpp"
#include "gpu/cuda/quiet.hpp"

namespace hf::waits {

// The result where a permit was refused.
inline constexpr CUresult must_be_quiet = CUDA_ERROR_NOT_READY;

inline CUresult for_context(const Context& context, quiet::Need need) noexcept {
  const quiet::Permit permit(context.device, need);
  if (!permit) return must_be_quiet;
  const UsingContext use(context.handle);
  return use.result() != CUDA_SUCCESS ? use.result() : driver.cuCtxSynchronize();
}

inline CUresult for_each(const contexts::List& list, quiet::Need need) noexcept {
  CUresult result = list.is_complete() ? CUDA_SUCCESS : must_be_quiet;
  list.for_each([&](const Context& context) { result = result == CUDA_SUCCESS ? for_context(context, need) : result; });
  return result;
}

// cuMemFree's.
inline CUresult with_peers(const Context& context, quiet::Need need = quiet::Need::routine) noexcept {
  const CUresult result = for_context(context, need);
  contexts::List peers;
  if (result == CUDA_SUCCESS) contexts::list_peers(context, peers);
  return result == CUDA_SUCCESS ? for_each(peers, need) : result;
}

// cuMemFreeHost's, whose memory every context can use.
inline CUresult for_all() noexcept {
  contexts::List all;
  contexts::list_all(all);
  return for_each(all, quiet::Need::routine);
}

}  // namespace hf::waits

// The waits that the driver's frees make, for the frees that do not reach it.
#pragma once

#include "gpu/cuda/contexts.hpp"
#include "gpu/cuda/device_sync.hpp"

namespace hf::waits {

// The result where a guard was refused.
inline constexpr CUresult sync_forbidden = CUDA_ERROR_NOT_READY;

inline CUresult for_context(const Context& context, device_sync::Need need) noexcept {
  const device_sync::SyncGuard guard(context.device, need);
  if (!guard) return sync_forbidden;
  const UsingContext use(context.handle);
  return use.result() != CUDA_SUCCESS ? use.result() : driver.cuCtxSynchronize();
}

inline CUresult for_each(const contexts::List& list, device_sync::Need need) noexcept {
  CUresult result = list.is_complete() ? CUDA_SUCCESS : sync_forbidden;
  list.for_each([&](const Context& context) { result = result == CUDA_SUCCESS ? for_context(context, need) : result; });
  return result;
}

// cuMemFree's.
inline CUresult with_peers(const Context& context, device_sync::Need need = device_sync::Need::routine) noexcept {
  const CUresult result = for_context(context, need);
  contexts::List peers;
  if (result == CUDA_SUCCESS) contexts::list_peers(context, peers);
  return result == CUDA_SUCCESS ? for_each(peers, need) : result;
}

// cuMemFreeHost's, whose memory every context can use.
inline CUresult for_all() noexcept {
  contexts::List all;
  contexts::list_all(all);
  return for_each(all, device_sync::Need::routine);
}

}  // namespace hf::waits

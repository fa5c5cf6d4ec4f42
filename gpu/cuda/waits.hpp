// The waits that the driver's frees make, for the frees that do not reach it.
#pragma once

#include <unistd.h>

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

// Whether a free would have to wait. Only a driver for CUDA 12.5 or later can tell without waiting.
enum class Activity { idle, busy, unknown };

// The caller has a guard, since this would invalidate a capture.
inline Activity activity_of(const Context& context) noexcept {
  const UsingContext use(context.handle);
  CUevent event = nullptr;
  if (driver.cuCtxRecordEvent.address == nullptr || use.result() != CUDA_SUCCESS ||
      driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) {
    return Activity::unknown;
  }
  CUresult result = driver.cuCtxRecordEvent(static_cast<CUcontext>(context.handle), event);
  if (result == CUDA_SUCCESS) result = driver.cuEventQuery(event);
  // An idle GPU takes a moment to answer too.
  if (result == CUDA_ERROR_NOT_READY) usleep(200), result = driver.cuEventQuery(event);
  driver.cuEventDestroy_v2(event);
  return result == CUDA_SUCCESS ? Activity::idle : result == CUDA_ERROR_NOT_READY ? Activity::busy : Activity::unknown;
}

// Of its contexts and their peers.
inline Activity activity_on(int device) noexcept {
  contexts::List all, users;
  contexts::list_all(all);
  all.for_each([&](const Context& context) {
    if (context.device == device) users.add(context), contexts::list_peers(context, users);
  });
  Activity activity = all.is_complete() && users.is_complete() ? Activity::idle : Activity::unknown;
  users.for_each([&](const Context& context) {
    const device_sync::SyncGuard guard(context.device);
    if (activity == Activity::idle) activity = guard ? activity_of(context) : Activity::busy;
  });
  return activity;
}

}  // namespace hf::waits

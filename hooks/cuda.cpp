#include "hooks/cuda.hpp"

#include "gpu/cuda/device.hpp"
#include "gpu/cuda/pinned.hpp"
#include "hooks/built_in_hook.hpp"
#include "hooks/dispatch.hpp"

namespace hf {
namespace {

DriverAllocation allocate_on_device(const hugefirst_request& request, const Dispatch::Arguments& arguments) noexcept {
  return device::allocate(request, *arguments.allocation);
}

DriverAllocation allocate_pinned(const hugefirst_request& request, const Dispatch::Arguments& arguments) noexcept {
  return pinned::allocate(request, *arguments.allocation, arguments.placement);
}

template <auto allocate>
int serve(void* /*context*/, hugefirst_request* request, hugefirst_block* block,
          const hugefirst_next* /*next*/) noexcept {
  Dispatch& dispatch = *hook_thread.dispatch;
  const DriverAllocation made = allocate(*request, dispatch.arguments);
  hook_thread.driver_error = made.result;
  if (made.result != CUDA_SUCCESS) return status_of(made.result);
  *block = {made.address, made.size != 0 ? made.size : block->size, request->space, made.flags};
  dispatch.result.was_cache_hit = made.was_cache_hit;
  dispatch.result.serial = made.serial;
  return HUGEFIRST_OK;
}

template <auto release>
void take_back(void* /*context*/, hugefirst_block* block, const hugefirst_next* /*next*/) noexcept {
  hook_thread.driver_error = release(block->address, *hook_thread.dispatch->arguments.release);
}

}  // namespace

constinit const hugefirst_hook device_hook =
    built_in_hook(Space::device, serve<allocate_on_device>, take_back<device::release>);
constinit const hugefirst_hook pinned_hook =
    built_in_hook(Space::pinned, serve<allocate_pinned>, take_back<pinned::release>);

}  // namespace hf

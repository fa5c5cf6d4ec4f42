#include "shim/cuda/memory.hpp"

#include "gpu/block_cache.hpp"
#include "gpu/cuda/waits.hpp"
#include "hooks/chain.hpp"
#include "trace/recorder.hpp"

namespace hf::cuda {
namespace {

constexpr auto free_device = [](void* address) { return driver.cuMemFree_v2(to_number(address)); };
constexpr auto free_pinned = [](void* address) { return driver.cuMemFreeHost(address); };

ReleaseCall basic_release(Space space) noexcept {
  return {ReleaseCall::Kind::basic, space == Space::device ? Forward<void*>(free_device) : Forward<void*>(free_pinned)};
}

bool outlives_context(const hugefirst_request& request) noexcept {
  return request.call == HUGEFIRST_CALL_ASYNC || request.call == HUGEFIRST_CALL_POOL ||
         request.call == HUGEFIRST_CALL_VIRTUAL;
}

// A hook's block gets the wait that the driver's free would have made, so the hook may reuse it at once.
CUresult wait_before_hook_frees(std::uint64_t context_id, CUstream stream) noexcept {
  contexts::List all;
  contexts::list_all(all);
  CUresult result = CUDA_SUCCESS;
  all.for_each([&](const Context& context) {
    if (context.id != context_id) return;
    const device_sync::SyncGuard guard(context.device, device_sync::Need::to_wait);
    if (guard)
      result = stream != nullptr ? driver.cuStreamSynchronize(stream)
                                 : waits::with_peers(context, device_sync::Need::to_wait);
  });
  return result == waits::sync_forbidden ? CUDA_SUCCESS : result;
}

}  // namespace

Outcome allocate(const hugefirst_request& request, const AllocationCall& call, const ReleaseCall& undo) noexcept {
  const Space space{request.space};
  Dispatch dispatch{.arguments = {.allocation = &call, .release = &undo, .is_traced = true}};
  const std::uint64_t context_id = outlives_context(request) ? 0 : call.context.id;
  hugefirst_block block;
  hook_thread.driver_error = CUDA_SUCCESS;
  auto [status, release_chain] = chain::allocate(request, block, dispatch);
  if (status == HUGEFIRST_OK && release_chain.link != nullptr &&
      !release_chains::put(space, block.address, release_chain, context_id)) {
    chain::release(release_chain, space, block.address, dispatch);
    status = HUGEFIRST_ERROR_OUT_OF_MEMORY;
  }
  if (trace::is_on && space == Space::device && request.device >= 0 && request.device < max_devices)
    trace::note_cached(request.device, device_blocks.cached_bytes(request.device));
  chain::record(status, request, block, dispatch, context_id);
  if (status == HUGEFIRST_OK) return {status, CUDA_SUCCESS, block.address};
  // A hook can only say that it failed. If the driver refused it, the program should hear the driver's reason.
  const auto refusal = static_cast<CUresult>(hook_thread.driver_error);
  if (refusal != CUDA_SUCCESS) return {status_of(refusal), refusal, nullptr};
  return {status, status == HUGEFIRST_ERROR_INVALID_ARGUMENT ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY,
          nullptr};
}

CUresult release(Space space, void* address, const ReleaseCall& call, CUstream stream) noexcept {
  // Virtual memory lives on until its last mapping has gone too.
  trace::TentativeRelease traced(space, call.kind == ReleaseCall::Kind::virtual_memory ? nullptr : address);
  std::uint64_t context_id = 0;
  const ReleaseChain release_chain = release_chains::get(space, address, release_chains::Then::remove, &context_id);
  CUresult result = release_chain.is_foreign ? wait_before_hook_frees(context_id, stream) : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS) {
    Dispatch dispatch{.arguments = {.release = &call}};
    hook_thread.driver_error = CUDA_SUCCESS;
    chain::release(release_chain, space, address, dispatch);
    result = static_cast<CUresult>(hook_thread.driver_error);
  }
  // The block is still the program's, which may try again.
  if (result != CUDA_SUCCESS) traced.undo();
  if (result != CUDA_SUCCESS && release_chain.link != nullptr)
    static_cast<void>(release_chains::put(space, address, release_chain, context_id));
  return result;
}

Outcome allocate_basic(hugefirst_request request, unsigned int flags) noexcept {
  const AllocationCall call{.context = contexts::current(), .size = request.size, .flags = flags};
  request.device = call.context.device;
  if (request.space == HUGEFIRST_DEVICE) request.alignment = std::max(request.alignment, device_alignment);
  return allocate(request, call, basic_release(Space{request.space}));
}

CUresult release_basic(Space space, void* address) noexcept { return release(space, address, basic_release(space)); }

}  // namespace hf::cuda

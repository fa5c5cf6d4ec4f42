#include "state.hpp"

namespace fake {
namespace {

// No destructor, since exit handlers still use it.
struct ContextStack {
  std::array<CUcontext, 16> items;
  std::size_t size;
};
thread_local ContextStack stack;

CUcontext top() { return stack.size == 0 ? nullptr : stack.items.at(stack.size - 1); }

CUresult check_alive(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return context->is_alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void bring_to_life(CUctx_st& context) {
  context.is_alive = true;
  context.id = ++state().last_context_id;
  context.legacy_stream = std::make_shared<CUstream_st>();
  context.legacy_stream->context = &context;
}

void end_life(CUcontext context) {
  if (!context->is_alive) return;
  wait_for(context);
  destroy_allocations_of(context);
  for (CUcontext other : live_contexts()) other->peers.erase(context);
  context->peers.clear();
  context->streams.clear();
  context->thread_streams.clear();
  context->is_alive = false;
}

CUctx_st& primary_of(CUdevice device) { return state().devices.at(static_cast<std::size_t>(device)).primary; }

CUresult create(CUcontext* out, CUdevice device) {
  FAKE_TRY(check_device(device));
  CUctx_st& context = state().created_contexts.emplace_back();
  context.device = device;
  bring_to_life(context);
  *out = stack.items.at(stack.size++) = &context;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult current_context(CUcontext& context) { return check_alive(context = top()); }

std::vector<CUcontext> live_contexts() {
  std::vector<CUcontext> contexts;
  for (Device& device : state().devices) contexts.push_back(&device.primary);
  for (CUctx_st& context : state().created_contexts) contexts.push_back(&context);
  std::erase_if(contexts, [](CUcontext context) { return !context->is_alive; });
  return contexts;
}

}  // namespace fake

using namespace fake;

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) {
  FAKE_ENTER();
  FAKE_TRY(check_device(device));
  *out = &primary_of(device);
  if (!(*out)->is_alive) bring_to_life(**out);
  ++(*out)->retains;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  FAKE_ENTER();
  FAKE_TRY(check_device(device));
  if (primary_of(device).retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary_of(device).retains == 0) end_life(&primary_of(device));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  FAKE_ENTER();
  FAKE_TRY(check_device(device));
  end_life(&primary_of(device));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int* flags, int* is_active) {
  FAKE_ENTER();
  FAKE_TRY(check_device(device));
  *flags = 0;
  *is_active = primary_of(device).is_alive ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext* out, unsigned int /*flags*/, CUdevice device) {
  FAKE_ENTER();
  return create(out, device);
}

CUresult cuCtxCreate_v3(CUcontext* out, CUexecAffinityParam* /*affinity*/, int /*count*/, unsigned int /*flags*/,
                        CUdevice device) {
  FAKE_ENTER();
  return create(out, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  FAKE_ENTER();
  FAKE_TRY(check_alive(context));
  if (context->is_primary) return CUDA_ERROR_INVALID_CONTEXT;
  end_life(context);
  if (top() == context) --stack.size;
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) { return cuCtxDestroy_v2(context); }

CUresult cuCtxGetCurrent(CUcontext* out) {
  FAKE_ENTER();
  *out = top();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  FAKE_ENTER();
  if (stack.size != 0) --stack.size;
  if (context != nullptr) stack.items.at(stack.size++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  FAKE_ENTER();
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  stack.items.at(stack.size++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext* out) {
  FAKE_ENTER();
  if (stack.size == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (out != nullptr) *out = top();
  --stack.size;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  FAKE_ENTER();
  FAKE_TRY(check_alive(top()));
  *device = top()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  FAKE_ENTER();
  if (context == nullptr) context = top();
  FAKE_TRY(check_alive(context));
  *id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags) {
  FAKE_ENTER();
  FAKE_TRY(check_alive(top()));
  FAKE_TRY(check_alive(peer));
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (peer->device == top()->device || !has_feature("peer")) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  return top()->peers.insert(peer).second ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  FAKE_ENTER();
  FAKE_TRY(check_alive(top()));
  return top()->peers.erase(peer) != 0 ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}

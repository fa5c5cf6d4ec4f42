#include "gpu/cuda/p2p.hpp"

#include "gpu/cuda/device_sync.hpp"
#include "os/warn.hpp"
#include "runtime/address_map.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"

namespace hf::device::p2p {
namespace {

// The contexts that have had a P2P block, by ID.
constinit AddressMap<Context> owners;

template <class... Parts>
void fall_short(WarnOnce& warn_once, const Parts&... parts) noexcept {
  count(Space::device, Counter::p2p_fallbacks);
  warn_once(parts...);
}

void connect(const Context& from, const Context& to) noexcept {
  if (from.device == to.device) return;
  contexts::Access access = contexts::access(from, to);
  if (access.was_tried) return;
  int is_possible = 0;
  CUresult result = driver.cuDeviceCanAccessPeer(&is_possible, from.device, to.device);
  if (result == CUDA_SUCCESS && is_possible != 0) {
    const UsingContext use(from.handle);
    result = use.result() != CUDA_SUCCESS ? use.result()
                                          : driver.cuCtxEnablePeerAccess(static_cast<CUcontext>(to.handle), 0);
  }
  access.was_tried = true;
  access.by_us = is_possible != 0 && (result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  contexts::set_access(from, to, access);
  static constinit WarnOnce warn_once;
  if (!access.by_us) fall_short(warn_once, "GPU ", from.device, " cannot reach P2P blocks on GPU ", to.device);
}

}  // namespace

bool prepare(CUdeviceptr address, const Context& owner) noexcept {
  {
    const auto held = hold(Lock::cuda_tables);
    owners.put(owner.id, owner);
  }
  connect_contexts();
  const unsigned int on = 1;
  if (driver.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address) == CUDA_SUCCESS) return true;
  static constinit WarnOnce warn_once;
  fall_short(warn_once, "GPU ", owner.device, " refuses SYNC_MEMOPS; its P2P blocks go without");
  return false;
}

void connect_contexts() noexcept {
  contexts::List targets;
  {
    const auto held = hold(Lock::cuda_tables);
    if (owners.empty()) return;
    for (const auto& [id, context] : owners) targets.add(context);
  }
  const device_sync::SyncGuard guard;
  if (!guard) return;  // The next P2P block or context catches up.
  const auto held = hold(Lock::peer_access);
  contexts::List all;
  contexts::list_all(all);
  targets.for_each([&](const Context& to) { all.for_each([&](const Context& from) { connect(from, to); }); });
}

CUresult create_for_rdma(CUmemGenericAllocationHandle& handle, std::size_t size, CUmemAllocationProp properties,
                         bool& is_capable) noexcept {
  const int device = properties.location.id;
  const unsigned char as_asked = properties.allocFlags.gpuDirectRDMACapable;
  if (device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device) != 0) {
    properties.allocFlags.gpuDirectRDMACapable = 1;
  }
  CUresult result = driver.cuMemCreate(&handle, size, &properties, 0);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY &&
      std::exchange(properties.allocFlags.gpuDirectRDMACapable, as_asked) != as_asked) {
    result = driver.cuMemCreate(&handle, size, &properties, 0);
  }
  if (result != CUDA_SUCCESS) return result;

  is_capable = driver.cuMemGetAllocationPropertiesFromHandle(&properties, handle) == CUDA_SUCCESS &&
               properties.allocFlags.gpuDirectRDMACapable != 0;
  static constinit WarnOnce warn_once;
  if (!is_capable) fall_short(warn_once, "GPU ", device, " cannot make cuMemCreate memory RDMA-capable");
  return CUDA_SUCCESS;
}

CUresult enable_for_program(CUcontext peer, unsigned int flags) noexcept {
  const Context from = contexts::current();
  const auto held = hold(Lock::peer_access);
  CUresult result = driver.cuCtxEnablePeerAccess(peer, flags);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return result;
  const Context to = contexts::identify(peer);
  contexts::Access access = contexts::access(from, to);
  if (access.by_us && !access.by_program) result = CUDA_SUCCESS;
  access.by_program = true;
  contexts::set_access(from, to, access);
  return result;
}

CUresult disable_for_program(CUcontext peer) noexcept {
  const Context from = contexts::current(), to = contexts::find(peer);
  const auto held = hold(Lock::peer_access);
  contexts::Access access = contexts::access(from, to);
  CUresult result = access.by_program ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  if (!access.by_us) result = driver.cuCtxDisablePeerAccess(peer);
  access.by_program = false;
  if (result == CUDA_SUCCESS && from && to) contexts::set_access(from, to, access);
  return result;
}

void forget_context(const Context& context) noexcept {
  const auto held = hold(Lock::cuda_tables);
  owners.erase(context.id);
}

}  // namespace hf::device::p2p

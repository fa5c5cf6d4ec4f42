#include "gpu/cuda/device.hpp"

#include "core/device_sizes.hpp"
#include "gpu/cuda/basic_blocks.hpp"
#include "gpu/cuda/cache_keeper.hpp"
#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/driver_call.hpp"
#include "gpu/cuda/obtain.hpp"
#include "gpu/cuda/p2p.hpp"
#include "gpu/cuda/virtual_memory.hpp"

namespace hf::device {
namespace {

bool is_stream_ordered(const hugefirst_request& request) noexcept {
  return request.call == HUGEFIRST_CALL_ASYNC || request.call == HUGEFIRST_CALL_POOL;
}

// In a capture the call only adds a node to a graph, which gets its memory when it is launched.
bool is_graph_node(const hugefirst_request& request) noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return is_stream_ordered(request) && device_sync::is_forbidden() &&
         driver.cuStreamIsCapturing(static_cast<CUstream>(request.stream), &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Counter counter_for(std::uint32_t call) noexcept {
  switch (call) {
    case HUGEFIRST_CALL_MANAGED:
      return Counter::managed_allocations;
    case HUGEFIRST_CALL_ASYNC:
      return Counter::async_allocations;
    case HUGEFIRST_CALL_POOL:
      return Counter::pool_allocations;
    case HUGEFIRST_CALL_VIRTUAL:
      return Counter::virtual_allocations;
    default:
      return Counter::array_allocations;
  }
}

CUresult make_call(const hugefirst_request& request, const AllocationCall& call, DriverAllocation& out) noexcept {
  if (call.properties == nullptr || !Policy{request.policy}.is_p2p()) return call.forward(out.address);
  CUmemGenericAllocationHandle handle = 0;
  bool is_capable = false;
  const CUresult result = p2p::create_for_rdma(handle, call.size, *call.properties, is_capable);
  out.address = to_pointer(handle);
  out.flags = is_capable ? HUGEFIRST_BLOCK_P2P : 0;
  return result;
}

// The kinds of call that we count and limit, and otherwise leave as they are.
DriverAllocation allocate_as_asked(const hugefirst_request& request, const AllocationCall& call) noexcept {
  Device* const device = Device::get(call.context.device);
  if (device == nullptr || call.size == 0 || call.size > max_block_bytes || is_graph_node(request)) {
    return forward_call(call);
  }
  const bool is_pooled = is_stream_ordered(request);
  Block block{.size = call.size,
              .charge = is_pooled ? round_up(call.size, device_sizes::step) : device_sizes::footprint(call.size),
              .context = is_pooled ? Context{.device = call.context.device} : call.context,
              .policy = Policy{request.policy}};
  const Cache cache(call.context.device);
  Obtainer obtainer(cache);
  DriverAllocation out;
  const CUresult result = obtainer.insisting(block.charge, [&] { return make_call(request, call, out); });
  if (result != CUDA_SUCCESS) {
    obtainer.report_refusal(call.size);
    return {result};
  }
  if (is_pooled) device->note_pooled(block.charge);
  block.address = to_number(out.address);
  block.flags = out.flags;
  if (request.call == HUGEFIRST_CALL_VIRTUAL) {
    out.serial = virtual_memory::created(block);
  } else {
    Cache::account_live(block);
  }
  count_placement(Space::device, block.flags);
  keeper::note_growth(cache);
  return out;
}

}  // namespace

DriverAllocation allocate(const hugefirst_request& request, const AllocationCall& call) noexcept {
  if (request.call == HUGEFIRST_CALL_PLAIN) return allocate_basic(request, call.context);
  const DriverAllocation made = allocate_as_asked(request, call);
  if (made.result == CUDA_SUCCESS) count(Space::device, counter_for(request.call));
  return made;
}

CUresult release(void* address, const ReleaseCall& call) noexcept {
  if (call.kind == ReleaseCall::Kind::virtual_memory) return virtual_memory::release(to_number(address));
  const auto [state, block] = device_blocks.begin_free(to_number(address));
  if (state == BlockCache::Freeing::State::unknown) return call.forward(address);
  if (state == BlockCache::Freeing::State::was_freed) return call.forward(to_pointer(unknown_address));
  const Cache cache(block.context.device);
  const bool is_basic = call.kind == ReleaseCall::Kind::basic;
  if (is_basic && cache.is_on() && !device_sync::is_forbidden()) cache.gpu.keep_up_with_free_bytes();
  if (is_basic && cache.keep(block)) return keeper::note_cached(cache), CUDA_SUCCESS;
  const CUresult result = Cache::release(block, [&] { return call.forward(address); });
  // Only such a call waits for the device anyway.
  if (is_basic && result == CUDA_SUCCESS && cache.capacity_bytes() == 0) cache.shrink(0);
  return result;
}

void forget_context(const Context& context) noexcept {
  Cache::forget_context(context);
  p2p::forget_context(context);
}

}  // namespace hf::device

#include "shim/cuda.hpp"

#include "core/device_sizes.hpp"
#include "gpu/block_cache.hpp"
#include "gpu/cuda/device.hpp"
#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/devices.hpp"
#include "gpu/cuda/pinned.hpp"
#include "gpu/cuda/pinning.hpp"
#include "hooks/cuda.hpp"
#include "hooks/registry.hpp"
#include "hooks/release_chains.hpp"
#include "shim/cuda/memory.hpp"
#include "shim/cuda/query_handlers.hpp"
#include "trace/recorder.hpp"

namespace hf::cuda {
namespace {

int driver_status() noexcept {
  if (!find_driver()) return HUGEFIRST_ERROR_NO_DRIVER;
  return driver_state == DriverState::forked ? HUGEFIRST_ERROR_DRIVER : HUGEFIRST_OK;
}

void forget_context(const Context& context) noexcept {
  device::forget_context(context);
  pinned::forget_context(context);
  pinning::forget_context(context);
  device_sync::forget_context(context);
  release_chains::forget_context(context.id);
  trace::note_context_gone(context.id);
}

std::size_t granularity(int ordinal, CUmemAllocationGranularity_flags which) noexcept {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  std::size_t bytes = 0;
  return driver.cuMemGetAllocationGranularity(&bytes, &properties, which) == CUDA_SUCCESS ? bytes : 0;
}

bool supports_dmabuf(int ordinal) noexcept {
  return driver.cuMemGetHandleForAddressRange.address != nullptr &&
         device_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, ordinal) != 0;
}

}  // namespace

void start() noexcept {
  registry::set_last_hook(Space::device, device_hook);
  registry::set_last_hook(Space::pinned, pinned_hook);
  contexts::on_gone = forget_context;
  pinned::start();
}

void note_fork() noexcept { pinned::note_fork(); }

// A parent that has only loaded the driver leaves its child free to use it.
void restart_in_child() noexcept {
  device::Device::leave_groups_in_child();
  if (contexts::any_known()) driver_state = DriverState::forked;
}

std::optional<std::string_view> shortcoming() noexcept {
  if (driver_state == DriverState::absent) return std::nullopt;
  if (driver.cuCtxGetId.address == nullptr)
    return "the device and pinned caches are off: they need a driver for CUDA 12 or later";
  if (!device_sync::is_caching_stopped) return std::nullopt;
  return "the device and pinned caches are off: the program uses a green context or a driver function newer than we "
         "know";
}

int allocate(const hugefirst_request& request, void*& address) noexcept {
  if (const int status = driver_status()) return status;
  if (request.size == 0 || request.alignment > device_sizes::page) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const Outcome outcome = allocate_basic(request, 0);
  address = outcome.address;
  return outcome.status;
}

int release(Space space, void* address) noexcept {
  if (const int status = driver_status()) return status;
  const CUresult result = release_basic(space, address);
  return result == CUDA_ERROR_INVALID_VALUE ? HUGEFIRST_ERROR_UNKNOWN_BLOCK : status_of(result);
}

int describe(Space space, const void* address, hugefirst_block_info& info) noexcept {
  if (const ReleaseChain release_chain = release_chains::get(space, address, release_chains::Then::keep);
      release_chain.is_foreign) {
    info.size = release_chain.size;
    info.flags = HUGEFIRST_BLOCK_FROM_HOOK;
    return HUGEFIRST_OK;
  }
  const auto block = (space == Space::pinned ? pinned_blocks : device_blocks).find_live(to_number(address));
  if (!block) return HUGEFIRST_ERROR_UNKNOWN_BLOCK;
  info.size = block->size;
  info.policy = block->policy.value;
  info.flags = block->flags;
  info.device = block->context.device;
  return HUGEFIRST_OK;
}

int query_limits(int ordinal, hugefirst_limits& limits) noexcept {
  if (const int status = driver_status()) return status;
  int count = 0;
  if (const int status = status_of(driver.cuDeviceGetCount(&count))) return status;
  const device::Device* const gpu = device::Device::get(ordinal);
  if (gpu == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  limits.device_page_bytes = device_sizes::page;
  limits.device_p2p_page_bytes = device_sizes::p2p_page;
  limits.device_min_granularity_bytes = granularity(ordinal, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  limits.device_recommended_granularity_bytes = granularity(ordinal, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  limits.device_total_bytes = gpu->total_bytes();
  limits.device_reserved_bytes = gpu->reserve_bytes();
  limits.device_usable_bytes =
      std::min(saturating_minus(gpu->total_bytes(), gpu->reserve_bytes()), gpu->totals().limit_bytes);
  limits.device_cached_bytes = device_blocks.cached_bytes(ordinal);
  limits.device_used_bytes = saturating_minus(gpu->budget().used_bytes(), limits.device_cached_bytes);
  for (int peer = 0; peer < std::min(count, max_devices); ++peer) {
    int can_access = 0;
    driver.cuDeviceCanAccessPeer(&can_access, ordinal, peer);
    if (can_access != 0) limits.device_peers |= std::uint64_t{1} << static_cast<unsigned>(peer);
  }
  limits.device_supports_rdma = device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, ordinal) != 0 ? 1 : 0;
  limits.device_supports_dmabuf = supports_dmabuf(ordinal) ? 1 : 0;
  return HUGEFIRST_OK;
}

int export_dmabuf(const void* address, std::size_t size, hugefirst_dmabuf& dmabuf) noexcept {
  if (const int status = driver_status()) return status;
  const CUdeviceptr first_byte = as_program_sees(to_number(address), Use::share);
  CUmemorytype type{};
  int ordinal = 0;
  CUresult result = driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first_byte);
  if (result == CUDA_SUCCESS)
    result = driver.cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, first_byte);
  if (result == CUDA_ERROR_INVALID_VALUE || (result == CUDA_SUCCESS && type != CU_MEMORYTYPE_DEVICE)) {
    return HUGEFIRST_ERROR_UNKNOWN_BLOCK;
  }
  if (result != CUDA_SUCCESS) return status_of(result);
  if (!supports_dmabuf(ordinal)) return HUGEFIRST_ERROR_DMABUF_UNSUPPORTED;

  const CUdeviceptr start = round_down(first_byte, page_bytes);
  dmabuf = {.offset = first_byte - start, .length = size, .descriptor = -1};
  result = driver.cuMemGetHandleForAddressRange(&dmabuf.descriptor, start, round_up(dmabuf.offset + size, page_bytes),
                                                CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  if (result == CUDA_ERROR_NOT_SUPPORTED) return HUGEFIRST_ERROR_DMABUF_UNSUPPORTED;
  return result == CUDA_ERROR_INVALID_VALUE ? HUGEFIRST_ERROR_INVALID_ARGUMENT : status_of(result);
}

void* current_context() noexcept { return driver_status() == HUGEFIRST_OK ? contexts::current().handle : nullptr; }

bool is_pinned_block(std::uintptr_t start, std::size_t size) noexcept {
  const auto block = pinned_blocks.find_overlap(start, size);
  return block && block->address <= start && start + size <= block->address + block->size;
}

settled::PinResult pin(std::uintptr_t start, std::size_t size, void* context) noexcept {
  if (context == nullptr || driver_status() != HUGEFIRST_OK) return settled::PinResult::refused;
  return pinning::pin_for_program(start, size, contexts::identify(static_cast<CUcontext>(context)));
}

void unpin(std::uintptr_t start, std::size_t size) noexcept {
  if (driver_state != DriverState::ready) return;
  pinning::release_freed_blocks();
  pinning::unpin(start, size, pinning::Which::any);
}

}  // namespace hf::cuda

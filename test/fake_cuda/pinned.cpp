// Page-locked host memory. Nothing is really locked, but pages are faulted in as the driver does.
#include <sys/mman.h>

#include "state.hpp"

namespace fake {
namespace {

constexpr int advice_populate_write = 23;

CUdeviceptr number_of(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

CUresult allocate(void** out, std::size_t size, unsigned int flags) {
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  FAKE_TRY(check_not_capturing());
  constexpr unsigned int known = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
  if (out == nullptr || (flags & ~known) != 0) return CUDA_ERROR_INVALID_VALUE;
  *out = nullptr;
  if (size == 0) return CUDA_SUCCESS;
  void* const bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (bytes == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  add_allocation({Kind::pinned, number_of(*out = bytes), size, static_cast<char*>(bytes), context->device, context,
                  flags | CU_MEMHOSTALLOC_DEVICEMAP});
  return CUDA_SUCCESS;
}

CUresult release(const Allocation& block) {
  const CUdeviceptr base = block.base;
  const bool is_portable = (block.flags & CU_MEMHOSTALLOC_PORTABLE) != 0;
  for (CUcontext context : is_portable ? live_contexts() : std::vector{block.context}) wait_for(context);
  destroy_allocation(base);
  return CUDA_SUCCESS;
}

const Allocation* host_block_around(const void* address) {
  const Allocation* const block = allocation_around(number_of(address));
  return block != nullptr && block->is_host() ? block : nullptr;
}

}  // namespace
}  // namespace fake

using namespace fake;

CUresult cuMemHostAlloc(void** out, std::size_t size, unsigned int flags) {
  FAKE_ENTER();
  return allocate(out, size, flags);
}

CUresult cuMemAllocHost_v2(void** out, std::size_t size) {
  FAKE_ENTER();
  return allocate(out, size, 0);
}

CUresult cuMemFreeHost(void* address) {
  FAKE_ENTER();
  if (address == nullptr) return CUDA_SUCCESS;
  FAKE_TRY(check_not_capturing());
  const Allocation* const block = allocation_at(number_of(address));
  return block != nullptr && block->kind == Kind::pinned ? release(*block) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostRegister_v2(void* address, std::size_t size, unsigned int flags) {
  FAKE_ENTER();
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  FAKE_TRY(check_not_capturing());
  if (address == nullptr || size == 0 || flags > 0xf) return CUDA_ERROR_INVALID_VALUE;
  const auto next = state().allocations.lower_bound(number_of(address));
  const Allocation* other = allocation_around(number_of(address));
  if (other == nullptr && next != state().allocations.end() && next->first - number_of(address) < size)
    other = &next->second;
  if (other != nullptr) {
    return other->kind == Kind::registered ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE;
  }
  const std::size_t offset = number_of(address) % host_page;
  if (madvise(static_cast<char*>(address) - offset, size + offset, advice_populate_write) != 0 && errno == ENOMEM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  add_allocation({Kind::registered, number_of(address), size, static_cast<char*>(address), context->device, context,
                  (flags & CU_MEMHOSTREGISTER_PORTABLE) | CU_MEMHOSTALLOC_DEVICEMAP});
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* address, std::size_t size, unsigned int flags) {
  return cuMemHostRegister_v2(address, size, flags);
}

CUresult cuMemHostUnregister(void* address) {
  FAKE_ENTER();
  FAKE_TRY(check_not_capturing());
  const Allocation* const block = host_block_around(address);
  if (block == nullptr) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  return block->kind == Kind::registered && block->bytes == address ? release(*block) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetFlags(unsigned int* flags, void* address) {
  FAKE_ENTER();
  const Allocation* const block = host_block_around(address);
  if (block == nullptr || flags == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *flags = block->flags;
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* out, void* address, unsigned int flags) {
  FAKE_ENTER();
  if (host_block_around(address) == nullptr || out == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *out = number_of(address);
  return CUDA_SUCCESS;
}

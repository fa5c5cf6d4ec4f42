// What the driver tells about an address, and sharing it with other processes and devices.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "state.hpp"

namespace fake {
namespace {

struct IpcHandle {
  long process, descriptor;
  std::size_t offset, size;
  unsigned long long buffer_id;
};

template <class Value>
CUresult put(void* out, Value value) {
  std::memcpy(out, &value, sizeof value);  // NOLINT(bugprone-sizeof-expression)
  return CUDA_SUCCESS;
}

CUresult check_reachable(const Allocation& block) {
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  const bool is_reachable =
      block.kind != Kind::plain || block.device == context->device || context->peers.contains(block.context);
  return is_reachable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult read_attribute(void* out, CUpointer_attribute attribute, CUdeviceptr address, const Allocation& block) {
  const bool is_rdma_capable =
      block.kind == Kind::plain || (block.physical && block.physical->properties.allocFlags.gpuDirectRDMACapable != 0);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(out, block.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(out, block.is_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      FAKE_TRY(check_reachable(block));
      return put(out, address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return block.is_host() || block.kind == Kind::managed ? put(out, address) : CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return put(out, int{block.sync_memops});
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(out, block.buffer_id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(out, int{block.kind == Kind::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put(out, block.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return put(out, int{block.kind == Kind::plain});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(out, block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(out, block.size);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return put(out, int{is_rdma_capable && has_feature("rdma")});
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(out, block.is_host() ? block.base : block.base / page * page);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(out, round_up(block.size, block.is_host() ? host_page : page));
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// cuPointerGetAttributes answers with zeros where cuPointerGetAttribute fails.
void clear_attribute(void* out, CUpointer_attribute attribute) {
  const std::set wide = {CU_POINTER_ATTRIBUTE_CONTEXT,           CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                         CU_POINTER_ATTRIBUTE_HOST_POINTER,      CU_POINTER_ATTRIBUTE_BUFFER_ID,
                         CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,  CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                         CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
  std::memset(out, 0, wide.contains(attribute) ? 8 : 4);
}

}  // namespace
}  // namespace fake

using namespace fake;

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  FAKE_ENTER();
  const Allocation* const block = allocation_around(address);
  return block != nullptr && out != nullptr ? read_attribute(out, attribute, address, *block)
                                            : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute* attributes, void** out, CUdeviceptr address) {
  FAKE_ENTER();
  const Allocation* const block = allocation_around(address);
  for (unsigned int i = 0; i < count; ++i) {
    if (block == nullptr || read_attribute(out[i], attributes[i], address, *block) != CUDA_SUCCESS) {
      clear_attribute(out[i], attributes[i]);
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  FAKE_ENTER();
  Allocation* const block = allocation_around(address);
  if (block == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return CUDA_ERROR_INVALID_VALUE;
  if (block->kind == Kind::mapped || !has_feature("sync_memops")) return CUDA_ERROR_NOT_SUPPORTED;
  block->sync_memops = *static_cast<const unsigned int*>(value) != 0;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, std::size_t* size, CUdeviceptr address) {
  FAKE_ENTER();
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  const Allocation* const block = allocation_around(address);
  if (block == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = block->base;
  if (size != nullptr) *size = block->size;
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* out, CUdeviceptr address) {
  FAKE_ENTER();
  const Allocation* const block = allocation_around(address);
  if (block == nullptr || block->kind != Kind::plain) return CUDA_ERROR_INVALID_VALUE;
  *out = {};
  return put(out, IpcHandle{getpid(), heap_descriptor(), heap_offset(block->base), block->size, block->buffer_id});
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* out, CUipcMemHandle opaque, unsigned int /*flags*/) {
  FAKE_ENTER();
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  IpcHandle handle{};
  std::memcpy(&handle, &opaque, sizeof handle);
  if (handle.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.descriptor);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  const std::size_t length = round_up(handle.size, page), inside = handle.offset % page;
  void* const bytes =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(handle.offset - inside));
  close(file);
  if (bytes == MAP_FAILED) return CUDA_ERROR_INVALID_HANDLE;
  *out = reserve_addresses(length) + inside;
  add_allocation({Kind::imported, *out, handle.size, static_cast<char*>(bytes) + inside, context->device, context});
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  FAKE_ENTER();
  const Allocation* const block = allocation_at(address);
  if (block == nullptr || block->kind != Kind::imported) return CUDA_ERROR_INVALID_VALUE;
  destroy_allocation(address);
  return CUDA_SUCCESS;
}

// Like a real dma-buf of GPU memory, the descriptor tells its size and is not for the CPU to read through.
CUresult cuMemGetHandleForAddressRange(void* out, CUdeviceptr address, std::size_t size, CUmemRangeHandleType type,
                                       unsigned long long /*flags*/) {
  FAKE_ENTER();
  if (!has_feature("dmabuf")) return CUDA_ERROR_NOT_SUPPORTED;
  const Allocation* const block = allocation_around(address);
  if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || address % host_page != 0 || size % host_page != 0 || size == 0 ||
      block == nullptr || (block->kind != Kind::plain && block->kind != Kind::mapped) ||
      address + size > round_up(block->base + block->size, host_page)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const int descriptor = memfd_create("fake-dmabuf", MFD_CLOEXEC);
  return ftruncate(descriptor, static_cast<off_t>(size)) == 0 ? put(out, descriptor) : CUDA_ERROR_OPERATING_SYSTEM;
}

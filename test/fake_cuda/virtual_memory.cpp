#include "state.hpp"

namespace fake {
namespace {

// One entry for each reference that the program holds.
std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<Physical>>& handles() {
  static auto* const table = new std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<Physical>>;
  return *table;
}

CUmemGenericAllocationHandle add_handle(const std::shared_ptr<Physical>& physical) {
  return handles().emplace(reinterpret_cast<CUmemGenericAllocationHandle>(physical.get()), physical)->first;
}

}  // namespace

Physical::Physical(CUdeviceptr start, std::size_t length, const CUmemAllocationProp& asked)
    : address(start), size(length), properties(asked) {}

Physical::~Physical() {
  if (properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    give_back_pages(properties.location.id, address, size);
  } else {
    release_addresses(address, size);
  }
}

}  // namespace fake

using namespace fake;

CUresult cuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*which*/) {
  FAKE_ENTER();
  *bytes = page;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* out, std::size_t size, const CUmemAllocationProp* asked,
                     unsigned long long flags) {
  FAKE_ENTER();
  if (out == nullptr || asked == nullptr || flags != 0 || size == 0 || size % page != 0)
    return CUDA_ERROR_INVALID_VALUE;
  CUmemAllocationProp properties = *asked;
  if (properties.allocFlags.gpuDirectRDMACapable != 0 && !has_feature("rdma")) return CUDA_ERROR_INVALID_DEVICE;
  if (!has_feature("rdma_granted")) properties.allocFlags.gpuDirectRDMACapable = 0;
  const bool is_on_device = properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  if (is_on_device) FAKE_TRY(check_device(properties.location.id));
  const CUdeviceptr address = is_on_device ? take_pages(properties.location.id, size) : reserve_addresses(size);
  if (address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = add_handle(std::make_shared<Physical>(address, size, properties));
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  FAKE_ENTER();
  return handles().extract(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  FAKE_ENTER();
  if (!handles().contains(handle)) return CUDA_ERROR_INVALID_VALUE;
  *properties = handles().find(handle)->second->properties;
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* out, void* address) {
  FAKE_ENTER();
  const Allocation* const block = allocation_around(reinterpret_cast<CUdeviceptr>(address));
  if (block == nullptr || block->kind != Kind::mapped) return CUDA_ERROR_INVALID_VALUE;
  *out = add_handle(block->physical);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* out, std::size_t size, std::size_t /*alignment*/, CUdeviceptr /*hint*/,
                             unsigned long long /*flags*/) {
  FAKE_ENTER();
  if (size == 0 || size % page != 0) return CUDA_ERROR_INVALID_VALUE;
  return (*out = reserve_addresses(size)) != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t size) {
  FAKE_ENTER();
  release_addresses(address, size);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, std::size_t size, std::size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  FAKE_ENTER();
  if (!handles().contains(handle) || allocation_around(address) != nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto physical = handles().find(handle)->second;
  if (offset != 0 || size != physical->size) return CUDA_ERROR_NOT_SUPPORTED;
  add_allocation({Kind::mapped, address, size, bytes_at(physical->address), physical->properties.location.id})
      .physical = physical;
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, std::size_t /*size*/, const CUmemAccessDesc* /*access*/,
                        std::size_t /*count*/) {
  FAKE_ENTER();
  return allocation_at(address) != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, std::size_t size) {
  FAKE_ENTER();
  for (const CUdeviceptr end = address + size; address < end;) {
    const Allocation* const block = allocation_at(address);
    if (block == nullptr || block->kind != Kind::mapped) return CUDA_ERROR_INVALID_VALUE;
    address += block->size;
    destroy_allocation(block->base);
  }
  return CUDA_SUCCESS;
}

// PyTorch 2.5 insists that these exist.
CUresult cuMemExportToShareableHandle(void* /*out*/, CUmemGenericAllocationHandle /*handle*/,
                                      CUmemAllocationHandleType /*type*/, unsigned long long /*flags*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* /*out*/, void* /*shared*/,
                                        CUmemAllocationHandleType /*type*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

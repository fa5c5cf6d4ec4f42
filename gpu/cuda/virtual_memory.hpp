// Memory from cuMemCreate, which stays on the device until its last handle is released and its last mapping is gone.
#pragma once

#include "gpu/block_cache.hpp"
#include "gpu/cuda/driver.hpp"

namespace hf::device::virtual_memory {

// The block's address is its handle. Returns a number that no other memory has had.
std::uint64_t created(const Block& block) noexcept;

// These make the driver's call, and follow its references.
CUresult release(CUmemGenericAllocationHandle handle) noexcept;
CUresult retain(CUmemGenericAllocationHandle* handle, void* address) noexcept;
CUresult map(CUdeviceptr address, std::size_t size, std::size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) noexcept;
CUresult unmap(CUdeviceptr address, std::size_t size) noexcept;

}  // namespace hf::device::virtual_memory

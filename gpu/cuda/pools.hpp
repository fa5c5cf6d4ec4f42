// Where a memory pool's blocks lie, which need not be the GPU of the stream that asks for them.
#pragma once

#include "gpu/cuda/driver.hpp"

namespace hf::device::pools {

void note_created(CUmemoryPool pool, const CUmemLocation& location) noexcept;

// -1 for a pool on the host.
int device_of(CUmemoryPool pool) noexcept;

}  // namespace hf::device::pools

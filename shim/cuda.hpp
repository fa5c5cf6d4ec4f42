// What the rest of shim/ needs from the CUDA side. A host-only build has no_cuda.cpp in its place.
#pragma once

#include <hugefirst/hugefirst.h>

#include "core/space.hpp"

namespace hf::cuda {

void start() noexcept;
void restart_in_child() noexcept;

// The device and pinned halves of the C interface.
int allocate(const hugefirst_request& request, void*& address) noexcept;
int release(Space space, void* address) noexcept;
int describe(Space space, const void* address, hugefirst_block_info& info) noexcept;
int query_limits(int ordinal, hugefirst_limits& limits) noexcept;
int export_dmabuf(const void* address, std::size_t size, hugefirst_dmabuf& dmabuf) noexcept;

}  // namespace hf::cuda

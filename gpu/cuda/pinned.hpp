// The allocator of the pinned space.
#pragma once

#include <hugefirst/hook.h>

#include "core/placement.hpp"
#include "gpu/block_cache.hpp"
#include "gpu/cuda/driver_call.hpp"

namespace hf::pinned {

DriverAllocation allocate(const hugefirst_request& request, const AllocationCall& call, Placement placement) noexcept;
CUresult release(void* address, const ReleaseCall& call) noexcept;

void start() noexcept;
void note_fork() noexcept;
void forget_context(const Context& context) noexcept;

// The flags of cuMemHostAlloc, which are the low bits of a block's variant.
inline unsigned int driver_flags_of(const Block& block) noexcept { return block.variant & 7U; }

}  // namespace hf::pinned

// What the _p2p policies do beyond rounding.
#pragma once

#include "gpu/cuda/contexts.hpp"

namespace hf::device::p2p {

// Sets SYNC_MEMOPS on a new block, and opens its context to peers. False where the device cannot.
bool prepare(CUdeviceptr address, const Context& owner) noexcept;

// Lets each of the program's contexts reach those on other devices that have had a P2P block.
void connect_contexts() noexcept;

// cuMemCreate with the RDMA flag where the device has it. `is_capable` is read back, since the flag is only a request.
CUresult create_for_rdma(CUmemGenericAllocationHandle& handle, std::size_t size, CUmemAllocationProp properties,
                         bool& is_capable) noexcept;

// The program's own calls, which must not notice ours.
CUresult enable_for_program(CUcontext peer, unsigned int flags) noexcept;
CUresult disable_for_program(CUcontext peer) noexcept;

void forget_context(const Context& context) noexcept;

}  // namespace hf::device::p2p

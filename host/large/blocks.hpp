// Host blocks above 1 MiB. Each is a run of whole granules that it has to itself, so its pages can move.
#pragma once

#include <hugefirst/hook.h>

#include "core/policy.hpp"
#include "host/settled.hpp"
#include "runtime/page_map.hpp"
#include "runtime/thread_state.hpp"

namespace hf::large_blocks {

// Fills the block in on success. Resizes the call's old block where it can.
[[nodiscard]] bool allocate(const hugefirst_request& request, Pages pages, hugefirst_block& block,
                            Dispatch& dispatch) noexcept;

void release(void* address, Granule& granule) noexcept;

// The last step of releasing a pinned block, once it is unregistered.
void give_back(const settled::FreedBlock& block) noexcept;

struct Usage {
  std::size_t blocks = 0;
  std::size_t mapped_bytes = 0;
};

Usage usage() noexcept;

}  // namespace hf::large_blocks

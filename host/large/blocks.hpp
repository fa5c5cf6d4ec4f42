// Host blocks above 1 MiB. Each is a run of whole granules that it has to itself, so its pages can move.
#pragma once

#include "core/policy.hpp"
#include "host/request.hpp"
#include "host/settled.hpp"
#include "runtime/page_map.hpp"

namespace hf::large_blocks {

host::Allocation allocate(const host::Request& request, Pages pages) noexcept;

// Out of line, or its frame would be set up for every free under `off`.
[[gnu::noinline]] void release(void* address, Granule& granule) noexcept;

// The last step of releasing a pinned block, once it is unregistered.
void give_back(const settled::FreedBlock& block) noexcept;

struct Usage {
  std::size_t blocks = 0;
  std::size_t mapped_bytes = 0;
};

Usage usage() noexcept;

}  // namespace hf::large_blocks

// Host blocks above 1 MiB. Each is a run of whole granules that it has to itself, so its pages can move.
#pragma once

#include "core/policy.hpp"
#include "host/common/request.hpp"
#include "host/pages/settled.hpp"
#include "runtime/page_map.hpp"

namespace hf::large_blocks {

// `sparse_bytes` is the size of the old block if it is a sparse one of the heap. The new one is then untouched, and
// starts at the same place in its page.
host::Allocation allocate(const host::Request& request, Pages pages, std::size_t sparse_bytes) noexcept;

// Whether realloc has nothing to do.
bool fits(const void* address, std::size_t size, Policy policy) noexcept;

struct Released {
  std::size_t size;
  bool suited_a_heap;  // Under auto: it was sparse, or realloc made it.
};
Released release(void* address, Granule& granule) noexcept;

// The last step of releasing a pinned block, once it is unregistered.
void give_back(const settled::FreedBlock& block) noexcept;

struct Usage {
  std::size_t blocks = 0;
  std::size_t mapped_bytes = 0;
};

Usage usage() noexcept;

}  // namespace hf::large_blocks

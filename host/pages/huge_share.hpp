// The "measured" figures of the statistics: what the kernel says about large blocks and huge arenas.
#pragma once

#include "runtime/page_map.hpp"

namespace hf::huge_share {

void measure_freed_block(const void* block, const Granule& granule) noexcept;

// The same for a block above 1 MiB in the medium heap.
void measure_freed_block(Span block) noexcept;

// Once, at exit. Takes no lock.
void measure_live_memory() noexcept;

// Whether the kernel would not say.
bool is_unavailable() noexcept;

}  // namespace hf::huge_share

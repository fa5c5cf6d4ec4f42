// Freed pinned blocks, ours and the driver's, kept whole for the next request of their class.
#pragma once

#include <cstddef>

#include "gpu/block_cache.hpp"
#include "gpu/cuda/driver.hpp"

namespace hf::pinned {

// A child shares the blocks that were live when it was forked, and must not see them reused.
inline constinit std::atomic<std::uint32_t> forks = 0;

void account_gone(const Block& block, bool was_live) noexcept;

// cuMemFreeHost, for a block of ours too. The caller accounts for it.
CUresult really_free(const Block& block) noexcept;

namespace cache {

bool is_on() noexcept;

// Waits as cuMemFreeHost would, and keeps the block. False if it has to be really freed.
bool keep(const Block& block) noexcept;

// Returns whether it freed any.
bool shrink(std::size_t capacity_bytes) noexcept;

}  // namespace cache
}  // namespace hf::pinned

// The built-in hook of the pinned space.
#pragma once

#include <hugefirst/hook.h>

#include "gpu/block_cache.hpp"

namespace hf::pinned {

extern const hugefirst_hook hook;

void start() noexcept;
void note_fork() noexcept;
void forget_context(const Context& context) noexcept;

// The flags of cuMemHostAlloc, which are the low bits of a block's variant.
inline unsigned int driver_flags_of(const Block& block) noexcept { return block.variant & 7U; }

}  // namespace hf::pinned

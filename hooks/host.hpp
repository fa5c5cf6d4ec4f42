// The host space's end of the chain: its built-in hook, and whole dispatches.
#pragma once

#include <hugefirst/hook.h>

#include "hooks/chain.hpp"

namespace hf::host_hook {

extern const hugefirst_hook hook;

// Returns a status. The old block of a realloc still stands, unless the dispatch says that it has been resized.
int allocate(const hugefirst_request& request, Dispatch& dispatch, void*& address) noexcept;

// For a block that has a release chain.
[[gnu::noinline]] void release(void* block) noexcept;

// The end of a dispatch: records the block's way back, and clears it for calloc.
int hand_out(chain::Result result, const hugefirst_request& request, const hugefirst_block& block) noexcept;

}  // namespace hf::host_hook

// Allocators that a block of ours may reach: the libc of a namespace from dlmopen, and a jemalloc, TCMalloc or mimalloc
// that the program is linked with and may call by name. Each of their functions that takes a block gets a guard in
// front, which keeps our blocks with us and passes the rest on.
#pragma once

#include <link.h>

namespace hf::other_heaps {

// At start-up: for the allocator behind us, unless that is libc's.
void guard_next_allocator() noexcept;

// For a module that dlmopen has loaded, with a loader::ListReader. False if another thread is at it.
bool guard_namespace_of(const link_map& module) noexcept;

}  // namespace hf::other_heaps

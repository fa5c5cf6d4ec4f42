// What the host allocator makes of the program's calls on memory. None of it waits.
#pragma once

#include "runtime/memory_call.hpp"

namespace hf::host::memory_calls {

// This takes no lock at all.
void before(const MemoryCall& call) noexcept;
void after(const MemoryCall& call) noexcept;

}  // namespace hf::host::memory_calls

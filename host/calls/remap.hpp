// The program's mremap. The kernel resizes only what is one mapping, and our advice may have made several of one.
// Whether it has is asked of the kernel, so the result does not depend on a table that may be busy or out of date.
#pragma once

#include <optional>

#include "runtime/memory_call.hpp"

namespace hf::remap {

// Makes the call piece by piece if only our advice stands in its way, and then returns the new address or minus the
// error. Nothing if the kernel should be given the call as it is.
std::optional<long> in_pieces(const MemoryCall& call) noexcept;

// Before any call on memory.
void note(const MemoryCall& call) noexcept;

// After any mremap that has succeeded. Advice moves with the pages, and a new end gets that of the old.
void note_done(const MemoryCall& call) noexcept;

}  // namespace hf::remap

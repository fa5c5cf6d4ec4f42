// The program's own mappings, in a trace. None of this waits: an event that finds the recorder busy is
// queued with its native frames, and whoever comes by next writes it.
#pragma once

#include <cstdint>

#include "runtime/memory_call.hpp"

namespace hf::trace::memory_calls {

[[nodiscard]] bool start() noexcept;
void forget() noexcept;

// Once one thread has unmapped some pages, another may map them again and be the first to say so. A ticket from before
// the call tells the older mapping from the newer.
using Ticket = std::uint64_t;

// Whether the next two have anything to do.
bool follows(const MemoryCall& call) noexcept;

// Pages are about to go, which may end a peak.
Ticket before(const MemoryCall& call) noexcept;
void after(const MemoryCall& call, Ticket ticket) noexcept;

// For a caller that may wait.
void write_queued() noexcept;

}  // namespace hf::trace::memory_calls

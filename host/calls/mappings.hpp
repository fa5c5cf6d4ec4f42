// Huge pages for the memory that the program gets without malloc. These follow its calls, under the rules of
// shim/libc/observe.hpp.
#pragma once

#include "host/mappings/events.hpp"
#include "runtime/memory_call.hpp"

namespace hf::mappings {

// Whether the next two have anything to do. These take no lock.
bool looks_before(const MemoryCall& call) noexcept;
bool looks_after(const MemoryCall& call) noexcept;

// With signals blocked. The first may answer an mmap itself, with a mapping that shares huge pages with the last one.
Span before(const MemoryCall& call) noexcept;
void after(const MemoryCall& call) noexcept;

// The advice has to come before the pages, so such an mmap is made without MAP_POPULATE, and populated here.
bool populates(const MemoryCall& call) noexcept;
void populate(Span pages) noexcept;

// Starts or wakes the background thread if there is something for it to see.
void call_background(std::size_t new_bytes) noexcept;
void call_background_for_shared(std::size_t new_bytes) noexcept;

}  // namespace hf::mappings

// Whether a freed block's pages may be reused.
//
// glibc unmaps a large block at its free, which ends whatever the program did to its pages. We reuse pages, but only
// those on which the program has made no call, or only calls that are known to be harmless.
#pragma once

#include <atomic>
#include <cstddef>

#include "core/span.hpp"
#include "runtime/memory_call.hpp"
#include "runtime/page_map.hpp"

namespace hf::page_changes {

// Before the call, since one that fails may have changed a part, and a signal handler may jump out of it.
void note(const MemoryCall& call) noexcept;

// After a call that succeeded, by which the program may have put its pages right itself.
void note_done(const MemoryCall& call) noexcept;

// For a large block, which is judged by its granules.
bool is_changed(Span granules, Backing backing) noexcept;

// In the heaps, where blocks share granules, each page has a mark.
inline constinit std::atomic<std::size_t> marked_pages = 0;
inline bool has_marks() noexcept { return marked_pages.load(std::memory_order_relaxed) != 0; }
bool has_marks(Span span) noexcept;

// Puts fresh pages in the place of the marked ones that lie wholly in a part of a heap. False if the kernel refuses, as
// it does for sealed pages: that part must then never be used again.
[[nodiscard]] bool undo(Span span) noexcept;

// Under auto, a heap's blocks may be advised huge whatever their last user did. Fixed at start-up.
inline constinit bool heap_may_be_huge = false;

}  // namespace hf::page_changes

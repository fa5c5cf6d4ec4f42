// What the program has been seen to do to pages: guards, locks, advice, and mappings laid over them.
//
// glibc would unmap a large block at its free, and all of that with it. We reuse the pages, and restore only these.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/span.hpp"

namespace hf::page_changes {

enum class Kind : std::uint8_t { protection = 1, lock = 2, other = 4 };

// Before the change is made. Takes no lock, and any addresses will do.
void note(Span span, Kind kind) noexcept;

// After the program has put it right itself.
void note_undone(Span span, Kind kind) noexcept;

// Large blocks are few, and are compared with the latest changes. One that is older than those counts as changed.
using Time = std::uint32_t;
Time now() noexcept;
Time long_ago() noexcept;
bool has_changed_since(Time time, Span span) noexcept;

// The medium heap has a mark for each page.
inline constinit std::atomic<std::size_t> marks = 0;
inline bool has_marks() noexcept { return marks.load(std::memory_order_relaxed) != 0; }

bool is_marked(std::uintptr_t address) noexcept;

// Puts fresh pages in the place of the marked ones that lie wholly in a part of the medium heap.
void undo(Span span) noexcept;

}  // namespace hf::page_changes

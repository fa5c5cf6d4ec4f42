// The one account of memory that is resident and in no block: the page pool, and the arenas of both heaps.
#pragma once

#include <cstddef>

#include "host/medium/arena.hpp"

namespace hf::idle {

// Less than this is not worth a thread.
inline constexpr std::size_t min_watched_bytes = 16 * MiB;

std::size_t held_bytes() noexcept;

// What the heaps have in blocks.
std::size_t used_bytes() noexcept;

// Gives back as much as one part has just taken anew, so that idle memory adds little to a peak.
void make_room(std::size_t bytes, const medium::Arena* grower) noexcept;

// The same in two steps, for the program's own mappings. The first takes no lock. The second does not wait, and returns
// whether it had to leave a part for the next call of make_room.
bool has_room_to_make(std::size_t bytes) noexcept;
bool make_room_without_waiting() noexcept;

// As much as has been idle all the time since the last call.
void purge_unneeded() noexcept;

// For that. The other parts keep count themselves.
void note_small_pages_freed(std::size_t bytes) noexcept;

// Down to about what glibc would keep, for when nothing will come by later.
void trim() noexcept;

// With its address space.
void purge_all() noexcept;

// These two, as far as they can go without waiting.
void trim_without_waiting() noexcept;
void purge_all_without_waiting() noexcept;

}  // namespace hf::idle

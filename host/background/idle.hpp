// The one account of memory that is resident and in no block: the page pool, and the arenas of both heaps.
#pragma once

#include <cstddef>

#include "host/medium/arena.hpp"

namespace hf::idle {

std::size_t held_bytes() noexcept;

// With the density engine's charges: all that we may hold and glibc would not.
std::size_t excess_bytes() noexcept;

// Whether that is worth a thread to give it back later.
bool is_worth_watching() noexcept;

// Gives back idle memory until the excess is no more than this, or there is none left.
void keep_within(std::size_t bytes) noexcept;

// Gives back as much as one part has just taken anew, as far as we hold more than the budget allows.
void make_room(std::size_t bytes, const medium::Arena* grower) noexcept;

// The same before the growth, and from idle memory alone. Returns how much has gone.
std::size_t make_way(std::size_t bytes) noexcept;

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

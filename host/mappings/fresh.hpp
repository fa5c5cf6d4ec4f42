// New mappings. A short one is filled before the helper could see it, so each is judged by the one before it.
// Everything here needs an Access.
#pragma once

#include <cstddef>

#include "host/mappings/table.hpp"

namespace hf::mappings::fresh {

// Judges the last mapping, if it is time to. Before a new one is made, or before this span goes.
void judge_last() noexcept;
void judge_last_if_in(Span span) noexcept;

// Whether pack() may succeed. This needs no Access.
bool may_pack(std::size_t length) noexcept;

// A small mapping for the program, next to the last one so that they share huge pages. Empty if that is unlikely to
// pay.
Span pack(std::size_t length, int flags) noexcept;

// A packed mapping may be resident from the start, which a program that serves its own faults would not expect.
// This needs no Access.
void stop_packing() noexcept;

// The spare is mapped and advised for the small mappings to come, and is not yet the program's. These unmap it if it
// overlaps a span, or shares a granule with one; and forget it if the program has already put something there.
void keep_spare_out_of(Span span) noexcept;
void keep_spare_off(Span span) noexcept;
void forget_spare_in(Span span) noexcept;

// Memory that has just become writable.
void welcome(Span span) noexcept;

}  // namespace hf::mappings::fresh

// New mappings. A short one is filled before the helper could see it, so each is judged by the one before it.
// Everything here needs an Access.
#pragma once

#include <cstddef>

#include "host/mappings/table.hpp"

namespace hf::mappings::fresh {

// Judges the last mapping, if it is time to. Before a new one is made, or before this span goes.
void judge_last() noexcept;
void judge_last_if_in(Span span) noexcept;

// A small mapping for the program, next to the last one so that they share huge pages. Empty if that is unlikely to
// pay.
Span pack(std::size_t length, int flags) noexcept;

// A packed mapping may be resident from the start, which a program that serves its own faults would not expect.
// This needs no Access.
void stop_packing() noexcept;

// Memory that has just become writable.
void welcome(Span span) noexcept;

}  // namespace hf::mappings::fresh

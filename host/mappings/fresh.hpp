// The program's new memory as a client of the density engine. A short mapping is filled before the background thread
// could see it, so each is predicted by the last one of its size. Everything here needs an Access.
#pragma once

#include "host/density/table.hpp"

namespace hf::mappings::fresh {

// Whether advice would help: the kernel gives huge pages on request and not otherwise. Not under a limit on address
// space, where there may be no room to move a mapping that our advice has divided. This needs no Access.
bool would_advice_help() noexcept;

// For memory that is in the table, and has just become writable.
void note_writable(Span span, density::Timing timing) noexcept;

// Before these pages go.
void note_leaving(Span span, density::Timing timing) noexcept;

// Whether pack() may succeed. This needs no Access.
bool may_pack(std::size_t length) noexcept;

// A small mapping for the program, next to the last one so that they share huge pages. Empty if that is unlikely to
// pay.
Span pack(std::size_t length, int flags) noexcept;

// A packed mapping may be resident from the start, which a program that serves its own faults would not expect.
// This needs no Access.
void stop_packing() noexcept;

// The spare is mapped and advised for the small mappings to come, and is not yet the program's. The first unmaps it if
// it overlaps a span. The second forgets it, because the program has already put something there.
void keep_spare_out_of(Span span) noexcept;
void forget_spare_in(Span span) noexcept;

}  // namespace hf::mappings::fresh

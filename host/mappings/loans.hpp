// Advice on the program's memory. What is advised before it is filled is a loan, and all loans together are bounded,
// so that a wrong guess wastes little. Everything here needs an Access.
#pragma once

#include <cstddef>

#include "host/mappings/table.hpp"

namespace hf::mappings::loans {

// Whether advice would help: the kernel gives huge pages on request and not otherwise, and we can check the outcome.
// Not under a limit on address space, where there may be no room to move a divided mapping.
// The first needs no Access. The second is also false when there are too many ranges.
bool would_advice_help() noexcept;
bool is_worthwhile() noexcept;

// Tells the kernel, and marks the granules so that mremap knows. This needs no Access.
void advise(Span span, int advice) noexcept;

bool can_afford(std::size_t bytes) noexcept;

// Keeps a loan on the books that has passed into the state own_normal.
void write_off(Span span) noexcept;

// Gives the ranges in a span this state, and the kernel the advice that goes with it.
void set_state(Span span, State state) noexcept;

// Lends the untouched granules that follow an address, upwards or downwards, as far as one fill may have loans.
enum class Direction { up, down };
void lend_from(std::uintptr_t edge, Direction direction) noexcept;

// Whether a fill has had to do with less since the last call. This needs no Access.
bool has_run_short() noexcept;

// Ends an untouched loan. One where a fill would go on is kept, while there is any budget left.
void call_in(Span span) noexcept;

// Whether nearly all the pages of a span have been written with something other than zeros, by a sample of them.
bool holds_data(Span span) noexcept;

}  // namespace hf::mappings::loans

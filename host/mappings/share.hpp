// How much of the program's own memory is on huge pages, by the kernel's account.
#pragma once

#include "core/span.hpp"

namespace hf::mappings::share {

// Before a span is unmapped, with signals blocked.
void measure_leaving(Span span) noexcept;

// What is mapped now, in the place of the last such measurement. It takes the lock itself.
void measure_live() noexcept;

// Once, at exit.
void measure_nodes() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::mappings::share

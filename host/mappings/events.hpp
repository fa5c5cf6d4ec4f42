// What the program's calls do to the table of ranges. Each is given to density::post.
#pragma once

#include "host/density/table.hpp"

namespace hf::mappings {

// Fixed at start-up: whether the program's own memory is followed.
inline constinit bool is_on = false;
inline constinit bool follows_private = false;  // A rule may have turned it on for shared memory alone.

// Before a call the table only forgets, so that a call which fails leaves nothing wrong in it.
void before_call(const density::Event& event, density::Timing timing) noexcept;
void after_call(const density::Event& event, density::Timing timing) noexcept;

// Of the event's call, only `target` is used for the first, and nothing for the second.
void add_static_data(const density::Event& event, density::Timing timing) noexcept;
void forget_closed_modules(const density::Event& event, density::Timing timing) noexcept;

// Whether a call of mmap makes memory that we may advise.
bool is_followed(const MemoryCall& map) noexcept;

}  // namespace hf::mappings

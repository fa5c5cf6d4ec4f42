// What we know of the program's own mappings. It only ever leads to advice, so a wrong entry costs speed and no data.
#pragma once

#include <atomic>

#include "host/mappings/ranges.hpp"

namespace hf::mappings {

inline constexpr Span everywhere = {0, std::uintptr_t{1} << 57U};

// Less would gain too little to be worth a thread.
inline constexpr std::size_t min_watched_bytes = 8 * MiB;

// Fixed at start-up.
inline constinit bool is_on = false;

// Whether the helper has anything to look at. It may be read without the lock.
inline constinit std::atomic<bool> needs_watching = false;

// Only with an Access.
inline constinit Ranges ranges;

}  // namespace hf::mappings

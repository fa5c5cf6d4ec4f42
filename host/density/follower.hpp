// Keeps advice ahead of a writer, in any range of the table.
//
// Each granule that is seen in use earns advice for a few more, on either side of it, as far as the budget allows. So
// a writer is followed upwards or downwards, and from one large block into the next of the same call site.
#pragma once

#include <chrono>

#include "host/density/pagemap.hpp"
#include "host/density/table.hpp"

namespace hf::density::follower {

// For memory of ours. Neither waits.
void follow(Span pages, Owner owner, Source source) noexcept;
void forget(Span pages) noexcept;

// With an Access: fills mostly begin at one end of what is new. `advised_bytes` at its start have advice already.
void expect_fill(Span fresh, std::size_t advised_bytes) noexcept;

// The rest is for the background thread.
using Time = std::chrono::nanoseconds;

// Returns how many bytes it has advised, and whether a fill is going on.
struct Progress {
  std::size_t bytes_above_peak = 0;
  bool has_advised = false;
};
Progress look(const Pagemap& pagemap, Time now) noexcept;

// Whether enough of the table could still turn out to be dense.
bool has_enough_to_follow() noexcept;

// Gives huge pages to what was filled on normal ones, until `deadline`.
enum class Collapsed { all, some, all_but_shared };
Collapsed collapse(const Pagemap& pagemap, Time deadline) noexcept;

}  // namespace hf::density::follower

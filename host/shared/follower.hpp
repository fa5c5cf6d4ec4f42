// Keeps huge pages ahead of a writer in shared memory, and collapses what has been filled on normal ones.
//
// Each process looks only where its own page tables show that it has been, so that those which share a segment do not
// all follow one writer.
#pragma once

#include <chrono>

#include "core/span.hpp"
#include "host/density/pagemap.hpp"

namespace hf::shared::follower {

// With an Access: fills mostly begin at one end of what is new.
void expect_fill(Span granules) noexcept;

// Returns whether it has inherited enough to be worth a thread.
bool restart_in_child() noexcept;

// The rest is for the background thread.
using Time = std::chrono::nanoseconds;

// Returns the CPU time that went into new huge pages, which the writer is spared.
Time look(const density::Pagemap& pagemap) noexcept;

// Until `deadline`. Returns whether there is more.
bool collapse(const density::Pagemap& pagemap, Time deadline) noexcept;

// Whether it has only inherited shared memory and filled none, as each of a server's workers may have.
bool is_one_of_many() noexcept;

// Inherited memory keeps no thread alive, or each of a server's idle workers would have one.
bool has_enough_to_follow() noexcept;

}  // namespace hf::shared::follower

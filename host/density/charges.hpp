// What we have done to each granule, and the charge for it: the pages that may be resident under us and would not be
// under glibc. Nothing here takes a lock or waits.
//
// A charge is made by the point, each of which stands for 256 KiB. It ends when the probe sees that the program has
// written there, or when the pages go.
#pragma once

#include <chrono>
#include <cstdint>

#include "core/span.hpp"
#include "host/density/predictor.hpp"
#include "runtime/granule_set.hpp"

namespace hf::density::charges {

std::size_t bytes() noexcept;

// Advises huge pages for untouched granules, and charges them in full.
void speculate(Span granules, Source source) noexcept;

// For used pages that go to a new block. It gets canaries, unless it has to start as zeros. Of those that a sparse
// block has used, only the resident ones are charged, which takes a system call.
enum class Contents { resident, partly_resident, zeros };
void reuse(Span pages, Source source, Contents contents) noexcept;

// Lets the probe see a writer of zeros, at the price of touching the pages now.
void add_canaries(Span pages) noexcept;

// For a block of a heap that is freed, and from now on counts as idle memory. Returns the charge that it had.
std::size_t release(Span block) noexcept;

// The granule is known to be in use, and so has no charge. With `Pages::huge` it is advised, and joins `to_collapse`.
enum class Pages : bool { as_they_are, huge };
void confirm(std::uintptr_t granule, Pages pages) noexcept;

// These have huge pages, or will get them, for which nothing is charged.
void note_advised(Span granules) noexcept;

// Before pages are given back. The kernel keeps the whole of a huge page until it is split, and goes on counting it
// against the cgroup, so a part that leaves one is charged.
enum class Leaving { unmapped, discarded, lazily_freed };
void note_leaving(Span pages, Leaving how) noexcept;

// Afterwards: splits the huge pages at the ends of the span, or only those that seem to have gone altogether, which
// costs nothing if they have.
enum class Split : bool { if_gone, now };
void note_left(Span pages, Split split) noexcept;

// When whole granules go to the page pool or the kernel. Returns whether any may have had a huge page.
bool forget(Span granules) noexcept;

// When pages move by mremap.
void move(Span from, std::uintptr_t to) noexcept;

struct Facts {
  bool is_advised = false;
  bool is_dense = false;
  bool is_lazily_freed = false;  // By MADV_FREE, after which resident pages prove nothing.
  bool is_partly_freed = false;
  bool is_touched = false;  // At the last check.
  bool is_reused = false;
  std::size_t charged_bytes = 0;
  Source source{};
};
Facts facts_of(std::uintptr_t address) noexcept;

// Of the points in a part of a granule: the bytes that they stand for, and those of them that are not charged.
struct Share {
  std::size_t bytes = 0, used_bytes = 0;
};
Share share_of(Span part) noexcept;

// Probes a charged granule, and returns how many bytes have come into use. One that has long been the same is probed
// ever more rarely, unless `Check::always`.
using Time = std::chrono::nanoseconds;
enum class Check : bool { if_due, always };
std::size_t check(std::uintptr_t granule, Time now, Check when) noexcept;

// How long ago a check last saw it change.
Time age_of(std::uintptr_t granule, Time now) noexcept;

// Takes back what can be taken back, and returns how much that was. Splitting a page takes about half a millisecond.
enum class Effort : bool { only_advice, split };
std::size_t withdraw(std::uintptr_t start, Effort effort) noexcept;

// The granules that may have a charge.
inline constinit GranuleSet charged{};

// Those that are dense and advised, and may still be on normal pages. The second adds all that are advised.
inline constinit GranuleSet to_collapse{};
void collapse_all_again() noexcept;

// Whether at least so much is advised.
bool has_advised(std::size_t bytes) noexcept;

// What was resident is the parent's, and a child pays for no more of it than under glibc.
void restart_in_child() noexcept;

}  // namespace hf::density::charges

// Huge pages in shared memory, where advice has no effect and only MADV_COLLAPSE gives one. It leaves the contents as
// they are, and fills holes with zeros. Nothing here takes a lock.
//
// A *guess* is a huge page that is made before the program has touched it. It can never be taken back, since another
// process may be writing there. So it has to fit in the budget, and what is never seen in use stays charged.
#pragma once

#include <chrono>
#include <cstdint>

#include "core/span.hpp"
#include "host/density/predictor.hpp"
#include "runtime/granule_set.hpp"

namespace hf::shared::pages {

// To be added to an address.
using Step = std::uintptr_t;
inline constexpr Step up = huge_page_bytes, down = 0 - huge_page_bytes;

// The granules that are huge, or that the kernel has refused.
inline constinit GranuleSet decided{};

// Whether this kernel and this process allow any.
bool are_possible() noexcept;

// The same, and that the kernel has not lately refused or been slow.
bool may_collapse() noexcept;

// For granules that are about to be made resident anyway.
void fill(Span granules) noexcept;

// For a granule whose pages are all there, which costs no memory.
void collapse_full(std::uintptr_t start) noexcept;

// For granules that are empty or nearly so, in this direction, as far as the budget allows. Returns how many bytes that
// was.
std::size_t guess(Span granules, density::Source source, Step step) noexcept;

// Probes the guesses, and tells `visit` of each that has come further into use.
struct Use {
  std::uintptr_t granule;
  Step step;
  std::size_t bytes;
};
void check_guesses(void (*visit)(const Use&, void*) noexcept, void* context) noexcept;

// Whether a writer may be on new guesses, where it takes no faults.
bool is_in_a_fill(std::chrono::nanoseconds now) noexcept;

// Before the pages are unmapped: the first at once, and the second perhaps late. That returns the bytes that were
// guessed there and never seen in use.
void check_guesses_in(Span span) noexcept;
std::size_t settle(Span span) noexcept;

// Dense memory pays such bytes off, at the rate that the budget allows.
void note_dense(std::size_t bytes) noexcept;

void restart_in_child() noexcept;

}  // namespace hf::shared::pages

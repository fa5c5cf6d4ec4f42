// What the heaps, the large blocks and the program's mappings ask of the engine: whether memory may be resident before
// it is seen in use. That needs a prediction and room in the budget. Nothing here takes a lock.
#pragma once

#include <cstddef>

#include "core/span.hpp"
#include "host/density/predictor.hpp"

namespace hf::density::speculation {

// Measures a range and tells the predictor, if it is time to. At a request, one that is untouched says nothing, since
// programs often allocate several blocks before they fill any.
void sample(Source source, Span span, Moment moment) noexcept;

// The same for the predictor's last range, at a request.
void sample_last_range(Source source) noexcept;

// Whether advice would get huge pages, and we could check the outcome.
bool may_advise() noexcept;

// The program's own calls on memory must not read a file, as the budget may have to.
enum class Caller : bool { malloc, call_on_memory };

// Advises the start of some untouched granules, as far as is predicted and affordable.
struct Advised {
  std::size_t bytes = 0;
  std::size_t bytes_below_peak = 0;  // Nothing has to make way for these.
};
Advised advise(Span granules, Source source, Caller caller) noexcept;

// The same for granules that the caller knows will be filled.
Advised advise_all(Span granules, Source source, Caller caller) noexcept;

// How many of these bytes could be advised.
std::size_t advisable_bytes(std::size_t wanted, Caller caller) noexcept;

// How many of these bytes may be resident pages that another block has used.
std::size_t reusable_bytes(std::size_t wanted) noexcept;

// How many of these bytes may be made resident for good. It reads no file.
std::size_t irrevocable_bytes(std::size_t wanted) noexcept;

// Checks the charges until at most this much is left, or all have been seen.
void recheck_until(std::size_t charged_bytes) noexcept;

// Whether a request has had to do with less since the last call.
bool has_run_short() noexcept;
void note_shortfall() noexcept;

// Takes back up to this much of the charges, the cheapest first. Returns how much that was.
std::size_t withdraw(std::size_t bytes) noexcept;

// Those huge pages of which no more has been freed for a moment.
void split_partly_freed() noexcept;

// Takes back what has not changed for a while, down to what an idle process may keep.
void withdraw_idle() noexcept;

}  // namespace hf::density::speculation

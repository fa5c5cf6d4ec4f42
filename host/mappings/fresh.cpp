#include "host/mappings/fresh.hpp"

#include <utility>

#include "host/density/charges.hpp"
#include "host/density/follower.hpp"
#include "host/density/speculation.hpp"
#include "host/density/tuning.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "runtime/marks.hpp"

namespace hf::mappings::fresh {
namespace {

using namespace density;

constexpr auto in_a_call = speculation::Caller::call_on_memory;

constinit Span spare;
constinit int spare_flags = 0;
constinit std::size_t known_losses = 0;
constinit Source last_source{};
constinit std::atomic<bool> is_packing_stopped = false;

// Samples the source's last range, and returns whether this one is likely to be dense.
bool is_likely_dense(Source source) noexcept {
  speculation::sample_last_range(source);
  return predictor::likely_bytes(source) != 0 && would_advice_help();
}

void remember(Source source, Span span) noexcept { predictor::set_last_range(last_source = source, span); }

// An event that was lost may have been about its place.
Span& checked_spare() noexcept {
  if (std::exchange(known_losses, losses) != losses) spare = {};
  return spare;
}

// Downwards, as the kernel places mappings.
bool extend_spare(std::size_t length, int flags, Source source) noexcept {
  const int extra_flags = flags & MAP_NORESERVE;
  const std::size_t missing = round_up(length - spare.size(), huge_page_bytes);
  if (speculation::advisable_bytes(missing, in_a_call) != missing || machine::check_if_tight()) return false;
  void* const below = to_pointer(spare.start - missing);
  Span added = Span::of(below, missing);
  if (spare.empty() || !os::map_at(below, missing, read_write, extra_flags)) {
    keep_spare_out_of(everywhere);
    const std::size_t whole = round_up(length, huge_page_bytes);
    added = Span::of(os::map_aligned(whole, huge_page_bytes, read_write, extra_flags), whole);
    if (added.start == 0) return false;
    spare.end = added.end;
  }
  spare.start = added.start;
  spare_flags = flags;
  marks::clear(added, marks::advice);
  charges::forget(added);
  speculation::advise_all(added, source, in_a_call);
  return true;
}

}  // namespace

bool would_advice_help() noexcept {
  return !machine::is_tight() && speculation::may_advise() && machine::thp_needs_advice();
}

void note_writable(Span span, Timing timing) noexcept {
  const Source source = predictor::of_mapping(span.size());
  const Span granules = span.inner(huge_page_bytes);
  // A reservation may have been advised ahead of its commits, or by the program.
  const bool is_new = !granules.empty() && !charges::facts_of(granules.start).is_advised &&
                      (marks::in(granules) & (marks::programs_huge | marks::programs_normal)) == 0;
  const bool advises = timing == Timing::prompt && is_likely_dense(source) && is_new && !machine::check_if_tight();
  follower::expect_fill(span, advises ? speculation::advise(granules, source, in_a_call).bytes : 0);
  remember(source, span);
}

void note_leaving(Span span, Timing timing) noexcept {
  const Span last = predictor::last_range(last_source);
  if ((last & span).empty()) return;
  if (timing == Timing::prompt) speculation::sample(last_source, last, Moment::release);
  predictor::set_last_range(last_source, {});
}

bool may_pack(std::size_t length) noexcept {
  return length < tuning::max_packed_bytes && !is_packing_stopped &&
         predictor::likely_bytes(predictor::of_mapping(length)) != 0;
}

Span pack(std::size_t length, int flags) noexcept {
  const Source source = predictor::of_mapping(length);
  if (!is_likely_dense(source) || numa::is_spread()) return {};
  if (!checked_spare().empty() && flags != spare_flags) return {};
  if (spare.size() < length && !extend_spare(length, flags, source)) return {};
  const Span span = {spare.end - length, spare.end};
  spare.end = span.start;
  ranges.put({.span = span, .source = source});
  remember(source, span);
  return span;
}

void stop_packing() noexcept { is_packing_stopped = true; }

void keep_spare_out_of(Span span) noexcept {
  if ((checked_spare() & span).empty()) return;
  const Span dropped = std::exchange(spare, {});
  charges::note_leaving(dropped, charges::Leaving::unmapped);
  os::call(SYS_munmap, dropped.start, dropped.size());
}

void forget_spare_in(Span span) noexcept {
  if (!(spare & span).empty()) spare = {};
}

}  // namespace hf::mappings::fresh

#include "host/mappings/fresh.hpp"

#include <algorithm>
#include <utility>

#include "host/mappings/loans.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "runtime/marks.hpp"

namespace hf::mappings::fresh {
namespace {

// A longer one holds enough whole granules wherever it lies.
constexpr std::size_t max_packed_bytes = 8 * MiB;

constinit Span last, spare;
constinit std::atomic<bool> is_trusted = false, is_packing_stopped = false;
constinit int spare_flags = 0;

// A trial costs as much as ten calls of mmap, so they grow rarer while they fail.
constexpr std::size_t max_trial_gap = 255;
constinit std::size_t untried_bytes = 0, trial_gap = 0, trials_to_skip = 0;

void remember(Span span) noexcept {
  last = span;
  untried_bytes += span.size();
}

bool may_lend() noexcept { return is_trusted && loans::is_worthwhile(); }

// Downwards, as the kernel places mappings.
bool extend_spare(std::size_t length, int flags) noexcept {
  const int extra_flags = flags & MAP_NORESERVE;
  const std::size_t missing = round_up(length - spare.size(), huge_page_bytes);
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
  loans::advise(added, MADV_HUGEPAGE);
  return true;
}

}  // namespace

void judge_last() noexcept {
  const Span span = std::exchange(last, {});
  if (span.empty() || untried_bytes < huge_page_bytes) return;
  untried_bytes = 0;
  if (trials_to_skip != 0) return void(--trials_to_skip);
  is_trusted = loans::is_worthwhile() && loans::holds_data(span & Span{span.start, span.start + max_packed_bytes}) &&
               !machine::check_if_tight();
  trials_to_skip = is_trusted ? 0 : trial_gap / 4;
  trial_gap = is_trusted ? trial_gap / 2 : std::min(2 * trial_gap + 1, max_trial_gap);
  if (!is_trusted) keep_spare_out_of(everywhere);
}

void judge_last_if_in(Span span) noexcept {
  if (!(last & span).empty()) judge_last();
}

bool may_pack(std::size_t length) noexcept { return length < max_packed_bytes && !is_packing_stopped && is_trusted; }

Span pack(std::size_t length, int flags) noexcept {
  judge_last();
  if (!may_lend() || numa::is_spread() || !loans::can_afford(length)) return {};
  if (!spare.empty() && flags != spare_flags) return {};
  if (spare.size() < length && !extend_spare(length, flags)) return {};
  const Span span = {spare.end - length, spare.end};
  spare.end = span.start;
  ranges.put({span, read_write, State::lent, true, os::monotonic_time()});
  remember(span);
  return span;
}

void stop_packing() noexcept { is_packing_stopped = true; }

void keep_spare_out_of(Span span) noexcept {
  if ((spare & span).empty()) return;
  const Span dropped = std::exchange(spare, {});
  os::call(SYS_munmap, dropped.start, dropped.size());
}

void keep_spare_off(Span span) noexcept { keep_spare_out_of(span.outer(huge_page_bytes)); }

void forget_spare_in(Span span) noexcept {
  if (!(spare & span).empty()) spare = {};
}

void welcome(Span span) noexcept {
  remember(span);
  const Span granules = span.inner(huge_page_bytes);
  if (!granules.empty() && may_lend()) loans::lend_from(granules.start, loans::Direction::up);
}

}  // namespace hf::mappings::fresh

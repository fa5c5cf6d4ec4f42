#include "host/mappings/watch.hpp"

#include <algorithm>
#include <utility>

#include "host/auto/density.hpp"
#include "host/auto/pagemap.hpp"
#include "host/auto/schedule.hpp"
#include "host/mappings/access.hpp"
#include "host/mappings/loans.hpp"
#include "host/mappings/share.hpp"
#include "os/machine.hpp"
#include "runtime/config.hpp"

namespace hf::mappings {
namespace {

using namespace std::chrono_literals;
using Time = Watch::Time;
using helper::Schedule;

constexpr std::size_t min_dense_bytes = huge_page_bytes - huge_page_bytes / 10;

// How much one look searches: the ends of so many ranges, where most fills begin, and a slice of all the rest.
constexpr std::size_t searched_ranges = 24, searched_granules = 48;
constinit std::uintptr_t range_cursor = 0, granule_cursor = 0, collapse_cursor = 0;

Span granule_at(std::uintptr_t address) noexcept { return Span{address, address + 1}.outer(huge_page_bytes); }
std::size_t resident_bytes(Span span) noexcept { return density::kernel.resident_bytes(span.data(), span.size()); }

template <class Predicate>
std::optional<Range> find_from(std::uintptr_t address, Predicate is_wanted) noexcept {
  std::optional<Range> range = ranges.next(address);
  if (range) range->span.start = std::max(range->span.start, address);
  while (range && !is_wanted(*range)) range = ranges.next(range->span.end);
  return range;
}

void note_filled(Span span) noexcept {
  loans::set_state(span, State::filled);
  const Span granule = span.outer(huge_page_bytes);
  loans::lend_from(granule.end, loans::Direction::up);
  loans::lend_from(granule.start, loans::Direction::down);
}

// The lock is dropped after each step, so that the program's calls never wait for long.
bool check_loans(Time now) noexcept {
  const bool is_short = loans::has_run_short();
  bool has_progress = false;
  for (std::uintptr_t at = 0;;) {
    const Access access;
    const auto loan = access && ranges.bytes(State::lent) != 0
                          ? find_from(at, [](const Range& range) { return range.state == State::lent; })
                          : std::nullopt;
    if (!loan) return has_progress;
    const Span piece = loan->span & granule_at(loan->span.start);
    at = piece.end;
    if (resident_bytes(piece) == 0) {
      if (is_short && now - loan->lent_at > 10ms) loans::call_in(piece);
    } else if (loans::holds_data(piece)) {
      note_filled(piece);
      has_progress = true;
    }
  }
}

// Zeros do not show in a huge page. But a fill of them that ran off the end of its loans must have filled those too.
void forgive_loans_beside(Span granule) noexcept {
  for (const std::uintptr_t step : {huge_page_bytes, -huge_page_bytes}) {
    for (Span next = granule_at(granule.start + step);; next = granule_at(next.start + step)) {
      const std::optional<Range> range = ranges.holding(next);
      if (!range || range->state != State::lent || resident_bytes(next) != huge_page_bytes) break;
      loans::set_state(next, State::filled);
    }
  }
}

bool examine(Span granule) noexcept {
  if (resident_bytes(granule) < min_dense_bytes) return false;
  // Pages that were only read are resident too, but are not the process's own.
  const bool is_written = Pagemap().count(granule.data()).own * page_bytes >= min_dense_bytes;
  const Access access;
  const std::optional<Range> range = access ? ranges.holding(granule) : std::nullopt;
  if (!range || range->state != State::plain || machine::check_if_tight() || !loans::is_worthwhile()) return false;
  if (!loans::holds_data(granule)) {
    if (!is_written || resident_bytes(granule) < min_dense_bytes) return false;
    forgive_loans_beside(granule);
  }
  note_filled(granule);
  return true;
}

// The whole granules of the next range that may be filling. It moves the cursor to the start after the last.
Span next_searchable(std::uintptr_t& cursor) noexcept {
  const auto is_searchable = [](const Range& range) {
    return range.state == State::plain && range.is_writable() && !range.span.inner(huge_page_bytes).empty();
  };
  const Access access;
  const auto range = access && loans::is_worthwhile() ? find_from(cursor, is_searchable) : std::nullopt;
  cursor = range ? range->span.end : 0;
  return range ? range->span.inner(huge_page_bytes) : Span{};
}

bool examine_all(Span granules) noexcept {
  bool has_progress = false;
  for (std::uintptr_t at = granules.start; at < granules.end; at += huge_page_bytes)
    has_progress = examine(granule_at(at)) || has_progress;
  return has_progress;
}

bool search() noexcept {
  bool has_progress = false;
  for (std::size_t i = 0; i < searched_ranges; ++i) {
    const Span span = next_searchable(range_cursor);
    if (span.empty()) break;
    const Span low = span & Span{span.start, span.start + 2 * huge_page_bytes};
    has_progress = examine_all(low) || has_progress;
    has_progress =
        examine_all(span & Span{std::max(low.end, span.end - 2 * huge_page_bytes), span.end}) || has_progress;
  }
  for (std::size_t left = searched_granules * huge_page_bytes; left != 0;) {
    Span span = next_searchable(granule_cursor);
    if (span.empty()) break;
    granule_cursor = span.end = std::min(span.end, span.start + left);
    left -= span.size();
    has_progress = examine_all(span) || has_progress;
  }
  return has_progress;
}

// Gives huge pages to what was filled before we got there, for about a millisecond. Returns whether more is left.
bool collapse_some(Time now) noexcept {
  std::optional<Pagemap> pagemap;
  do {
    Span granule;
    {
      const Access access;
      if (!access || ranges.bytes(State::filled) == 0) return false;
      const auto range = find_from(collapse_cursor, [](const Range& other) { return other.state == State::filled; });
      collapse_cursor = range ? range->span.start : 0;
      if (!range) continue;
      granule = granule_at(range->span.start);
      loans::set_state(range->span & granule, State::dense);
      const std::optional<Range> whole = ranges.holding(granule);
      if (!whole || whole->state != State::dense) continue;
    }
    if (!pagemap) pagemap.emplace();
    pagemap->collapse_if_dense(granule.data());
  } while (os::monotonic_time() - now < 1ms);
  return true;
}

}  // namespace

void Watch::note_news(Time now) noexcept {
  next_look_ = std::min(next_look_, now + Schedule::longest_nap_among_faults);
}

Time Watch::take_turn(Time now, long faults) noexcept {
  if (config.is_live && now >= next_measurement_ && Pagemap().is_open()) {
    share::measure_live();
    next_measurement_ = now + std::max<Time>(1s, 100 * (os::monotonic_time() - now));
  }
  if (!needs_watching) return Schedule::longest_nap;

  const bool is_in_a_fill = now - last_progress_ < 20ms;
  if (now >= next_look_) {
    // Not the time that passes, or a busy machine would make it rest.
    const Time cpu_time = os::cpu_time_of_thread();
    if (std::exchange(faults_, faults) != faults) {
      last_fault_ = now;
      const bool has_kept_up = check_loans(now);
      if (search() || has_kept_up) last_progress_ = now;
    }
    // Looking takes a third of a core during a fill, and a fortieth while it finds nothing.
    const Time end = os::monotonic_time(), busy = os::cpu_time_of_thread() - cpu_time;
    const Time by_age =
        std::max(std::clamp<Time>((now - last_progress_) / 8, 100us, Schedule::longest_nap_among_faults),
                 (now - last_fault_) / 8);
    next_look_ = end + std::min(std::max(by_age, (now - last_progress_ < 20ms ? 2 : 40) * busy), Schedule::longest_nap);
  }
  // It stalls the program's faults, and a fill gains more from the loans.
  if (const Time start = os::monotonic_time(); start >= next_collapse_) {
    const Time cpu_time = os::cpu_time_of_thread();
    const bool has_more = collapse_some(start);
    const Time busy = os::cpu_time_of_thread() - cpu_time;
    const bool is_cheap = !is_in_a_fill && machine::cpu_count() > 1;
    next_collapse_ = os::monotonic_time() + (has_more ? (is_cheap ? 2 : 40) * busy : Schedule::longest_nap);
  }
  return std::clamp(std::min(next_look_, next_collapse_) - os::monotonic_time(), Schedule::shortest_nap,
                    Schedule::longest_nap);
}

}  // namespace hf::mappings

#include "host/density/follower.hpp"

#include <algorithm>
#include <array>

#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/probe.hpp"
#include "host/density/speculation.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/marks.hpp"

namespace hf::density::follower {
namespace {

// To be added to an address.
using Step = std::uintptr_t;
constexpr Step up = huge_page_bytes, down = 0 - huge_page_bytes;

// The granules where a writer is expected next. Only with an Access.
constinit std::array<std::uintptr_t, tuning::watched_edges> edges{};
constinit std::size_t next_edge = 0;

// Only the background thread uses these.
constinit std::uintptr_t search_cursor = 0, collapse_cursor = 0;
constinit bool has_seen_shared = false;

void watch_edge(std::uintptr_t granule) noexcept {
  if (std::ranges::count(edges, granule) != 0) return;
  auto* const vacant = std::ranges::find(edges, std::uintptr_t{0});
  *(vacant != edges.end() ? vacant : &edges[next_edge++ % edges.size()]) = granule;
}

// The range of a granule that we may advise. Where the program has given advice, that wins. In a block of ours, it may
// also have mapped something of its own.
std::optional<Range> advisable_range(std::uintptr_t start) noexcept {
  const Span granule = granule_at(start);
  const std::optional<Range> range = ranges.holding(granule);
  if (!range || range->owner == Owner::shared || range->is_left_alone || range->protection == PROT_READ)
    return std::nullopt;
  const bool is_programs = range->owner == Owner::program;
  // Under a limit on address space, there may be no room to move a mapping that our advice has divided.
  if (is_programs && (!machine::thp_needs_advice() || machine::is_tight())) return std::nullopt;
  const marks::Set bars = marks::programs_huge | marks::programs_normal | (is_programs ? 0 : marks::changed);
  return (marks::in(granule)&bars) == 0 ? range : std::nullopt;
}

bool is_undecided(const charges::Facts& facts) noexcept {
  return !facts.is_advised && !facts.is_dense && !facts.is_lazily_freed && facts.charged_bytes == 0;
}

// The granule after this one, and its range.
std::optional<Range> step_on(std::uintptr_t& granule, const Range& range, Step step) noexcept {
  granule += step;
  if (range.owner != Owner::block || (range.span & granule_at(granule)).size() == huge_page_bytes) {
    const std::optional<Range> next = advisable_range(granule);
    return next && next->owner == range.owner ? next : std::nullopt;
  }
  const std::optional<Range> next = step == up ? ranges.successor_of(range) : std::nullopt;
  return next ? advisable_range(granule = round_up(next->span.start, huge_page_bytes)) : std::nullopt;
}

class Look {
 public:
  Look(const Pagemap& pagemap, Time now) noexcept : pagemap_(pagemap), now_(now) {}

  // The lock is taken only for a step at a time, so that the program's calls seldom find it held.
  Progress run() noexcept {
    check_charges();
    for (std::size_t i = 0; i < edges.size(); ++i) check_edge(i);
    search();
    return progress_;
  }

 private:
  // A granule that has a normal page gets no huge one, so those that the writer has begun are passed over.
  void advise_beyond(std::uintptr_t granule, Step step, std::size_t bytes) noexcept {
    const Access access;
    std::optional<Range> range = access ? advisable_range(granule) : std::nullopt;
    if (!range || predictor::likely_bytes(range->source) == 0) return;
    const std::size_t lead = std::min(budget::size_bytes() / 3 * 2, tuning::longest_lead_bytes);
    for (std::size_t distance = 0; (range = step_on(granule, *range, step)); distance += huge_page_bytes) {
      const charges::Facts facts = charges::facts_of(granule);
      if (facts.is_dense) return;
      if (facts.is_advised && distance > lead) return;
      if (facts.is_advised) continue;
      if (!is_undecided(facts) || distance >= lead || bytes < huge_page_bytes) break;
      if (probe::resident_bytes(granule_at(granule)) != 0) continue;
      const speculation::Advised advised =
          speculation::advise_all(granule_at(granule), range->source, speculation::Caller::call_on_memory);
      if (advised.bytes == 0) break;
      bytes -= advised.bytes;
      progress_ = {progress_.bytes_above_peak + advised.bytes - advised.bytes_below_peak, true};
    }
    if (range) watch_edge(granule);
  }

  void advise_around(Span granules, std::size_t used_bytes) noexcept {
    if (granules.empty()) return;
    const std::size_t earned = round_up(used_bytes * tuning::granules_earned, huge_page_bytes);
    advise_beyond(granules.end - huge_page_bytes, up, earned);
    advise_beyond(granules.start, down, earned);
  }

  void check_charges() noexcept {
    const bool is_short = speculation::has_run_short() || budget::is_resting();
    Span run;
    std::size_t used_bytes = 0;
    charges::charged.for_each_in(everywhere, [&](std::uintptr_t granule) {
      // Reused pages take no faults, and are checked when the budget needs their charge.
      if (charges::facts_of(granule).is_reused) return;
      const std::size_t bytes = charges::check(granule, now_, charges::Check::if_due);
      if (bytes == 0) {
        if (is_short && charges::age_of(granule, now_) > tuning::stale_advice_age) make_way(granule);
        return;
      }
      if (const charges::Facts facts = charges::facts_of(granule); facts.is_dense)
        predictor::note_dense(facts.source, huge_page_bytes);
      if (run.end != granule) advise_around(std::exchange(run, {granule, granule}), std::exchange(used_bytes, 0));
      run.end += huge_page_bytes;
      used_bytes += bytes;
    });
    advise_around(run, used_bytes);
  }

  static void make_way(std::uintptr_t granule) noexcept {
    const bool is_hidden = charges::facts_of(granule).is_partly_freed;
    charges::withdraw(granule, is_hidden ? charges::Effort::split : charges::Effort::only_advice);
  }

  // Zeros do not show in a huge page. But a fill of them that has run off the end of its advice must have filled that.
  void confirm_zeros_beside(std::uintptr_t granule) noexcept {
    for (const Step step : {up, down}) {
      for (std::uintptr_t at = granule + step;; at += step) {
        charges::check(at, now_, charges::Check::always);
        const charges::Facts facts = charges::facts_of(at);
        if (!facts.is_advised || facts.is_reused || facts.charged_bytes != huge_page_bytes ||
            pagemap_.count(at).own_bytes != huge_page_bytes) {
          break;
        }
        charges::confirm(at, charges::Pages::as_they_are);
        zero_bytes_ += huge_page_bytes;
      }
    }
  }

  // Whether a granule on normal pages turns out to be dense.
  bool examine(std::uintptr_t granule) noexcept {
    if (!is_undecided(charges::facts_of(granule)) ||
        !probe::is_dense(probe::resident_bytes(granule_at(granule)), huge_page_bytes)) {
      return false;
    }
    // Pages that were only read are resident too.
    const std::size_t own_bytes = pagemap_.count(granule).own_bytes;
    if (!probe::is_dense(own_bytes, huge_page_bytes)) return false;
    const bool has_only_zeros = probe::written({granule, 0}, probe::all_points, 0) == 0;
    {
      const Access access;
      const std::optional<Range> range = access ? advisable_range(granule) : std::nullopt;
      if (!range || (range->owner == Owner::program && machine::check_if_tight()) || !speculation::may_advise())
        return false;
      if (own_bytes >= huge_page_bytes - huge_page_bytes / tuning::missing_divisor) {
        charges::confirm(granule, charges::Pages::huge);
      } else if (speculation::advise_all(granule_at(granule), range->source, speculation::Caller::call_on_memory)
                     .bytes != 0) {
        charges::check(granule, now_, charges::Check::always);
      } else {
        return false;
      }
      predictor::note_zeros(range->source, has_only_zeros);
      predictor::note_dense(range->source, huge_page_bytes);
    }
    // The program may have discarded it meanwhile.
    if (!probe::is_dense(probe::resident_bytes(granule_at(granule)), huge_page_bytes))
      return charges::note_leaving(granule_at(granule), charges::Leaving::discarded), false;
    if (has_only_zeros) confirm_zeros_beside(granule);
    return true;
  }

  // The writer may be well past it by now.
  bool examine_and_advise(std::uintptr_t granule) noexcept {
    if (!examine(granule)) return false;
    Span run = granule_at(granule);
    while (run.size() < tuning::longest_lead_bytes && examine(run.end)) run.end += huge_page_bytes;
    while (run.size() < tuning::longest_lead_bytes && examine(run.start + down)) run.start += down;
    advise_around(run, run.size() + std::exchange(zero_bytes_, 0));
    return true;
  }

  void check_edge(std::size_t number) noexcept {
    std::uintptr_t granule = 0;
    if (const Access access; access && edges[number] != 0) {
      if (!is_undecided(charges::facts_of(edges[number])) || !advisable_range(edges[number])) edges[number] = 0;
      granule = edges[number];
    }
    if (granule != 0) examine_and_advise(granule);
  }

  // For fills that begin in the middle of a range, as those of several threads do, or that keep to no order.
  void search() noexcept {
    // Passing over a granule that is decided takes no system call, and about a hundredth of the time.
    constexpr std::ptrdiff_t cost_of_call = 100;
    std::ptrdiff_t left = std::ptrdiff_t{tuning::searched_granules} * cost_of_call;
    for (; left > 0; left -= cost_of_call / 10) {
      Span granules;
      {
        const Access access;
        const std::optional<Range> range = access ? ranges.next(search_cursor) : std::nullopt;
        if (!range) return void(search_cursor = access ? 0 : search_cursor);
        const Span rest = range->span & Span{search_cursor, range->span.end};
        if (range->is_writable() && range->owner != Owner::shared) granules = rest.inner(huge_page_bytes);
        search_cursor = rest.end;
      }
      for (std::uintptr_t at = granules.start; at < granules.end; at += huge_page_bytes, --left) {
        if (left <= 0) return void(search_cursor = at);
        if (!is_undecided(charges::facts_of(at))) continue;
        examine_and_advise(at);
        left -= cost_of_call;
      }
    }
  }

  const Pagemap& pagemap_;
  Time now_;
  Progress progress_;
  std::size_t zero_bytes_ = 0;  // Confirmed, and not yet rewarded with advice.
};

void add_range(const Event& event, Timing /*timing*/) noexcept {
  static constinit std::uint64_t blocks = 0;
  const Span span = event.call.target;
  ranges.put({.span = span,
              .owner = event.owner,
              .source = event.source,
              .serial = event.owner == Owner::block ? ++blocks : 0});
  std::size_t decided_bytes = 0;
  while (decided_bytes < span.size() && !is_undecided(charges::facts_of(span.start + decided_bytes)))
    decided_bytes += huge_page_bytes;
  // A site's other blocks are reached from the first, and would push it out.
  const std::optional<Range> above = ranges.next(span.end);
  const bool is_in_a_batch = above && above->owner == Owner::block && above->serial + 1 == blocks &&
                             above->source == event.source && std::ranges::count(edges, above->span.start) != 0;
  if (event.owner == Owner::block && !is_in_a_batch) expect_fill(span, decided_bytes);
}

void erase_range(const Event& event, Timing /*timing*/) noexcept { ranges.erase(event.call.pages); }

}  // namespace

void follow(Span pages, Owner owner, Source source) noexcept { post({add_range, {.target = pages}, owner, source}); }
void forget(Span pages) noexcept { post({erase_range, {.pages = pages}}); }

void expect_fill(Span fresh, std::size_t advised_bytes) noexcept {
  const Span granules = fresh.inner(huge_page_bytes);
  if (granules.size() <= advised_bytes) return;
  watch_edge(granules.start + advised_bytes);
  watch_edge(granules.end - huge_page_bytes);
}

Progress look(const Pagemap& pagemap, Time now) noexcept { return Look(pagemap, now).run(); }

bool has_enough_to_follow() noexcept {
  const Access access;
  if (!access) return true;
  std::size_t bytes = 0;
  ranges.for_each(everywhere, [&](const Range& range) {
    const Span granules =
        range.is_writable() && range.owner != Owner::shared ? range.span.inner(huge_page_bytes) : Span{};
    for (std::uintptr_t at = granules.start; at < granules.end && bytes < tuning::min_followed_bytes;
         at += huge_page_bytes) {
      if (is_undecided(charges::facts_of(at)) && advisable_range(at)) bytes += huge_page_bytes;
    }
  });
  return bytes >= tuning::min_followed_bytes;
}

// One that is shared with a child stays in the set. One that is still being filled does too, as long as it is charged.
Collapsed collapse(const Pagemap& pagemap, Time deadline) noexcept {
  for (std::uintptr_t at = 0; (at = charges::to_collapse.first_in({collapse_cursor, everywhere.end})) != 0;) {
    if (os::monotonic_time() > deadline) return Collapsed::some;
    collapse_cursor = at + huge_page_bytes;
    const Pagemap::Pages pages = pagemap.count(at);
    const bool is_full = probe::is_dense(pages.present_bytes, huge_page_bytes);
    const bool is_shared = is_full && pages.own_bytes < pages.present_bytes;
    const auto try_once = [&] { return os::advise(to_pointer(at), huge_page_bytes, os::advice_collapse); };
    // The kernel gives up on a page that another core is busy with. One that a device has pinned stays that way.
    if (is_full && !is_shared && try_once() == EAGAIN) try_once();
    has_seen_shared = has_seen_shared || is_shared;
    if (!is_shared && (is_full || charges::facts_of(at).charged_bytes == 0)) charges::to_collapse.remove(at);
  }
  collapse_cursor = 0;
  return std::exchange(has_seen_shared, false) ? Collapsed::all_but_shared : Collapsed::all;
}

}  // namespace hf::density::follower

#include "host/density/speculation.hpp"

#include <algorithm>
#include <atomic>

#include "host/common/mapping_count.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/probe.hpp"
#include "os/machine.hpp"
#include "os/syscall.hpp"

namespace hf::density::speculation {
namespace {

using charges::Check;
using charges::Effort;
using Time = std::chrono::nanoseconds;

constinit std::atomic<bool> is_short = false;
constinit std::atomic<Time> next_recheck{};
constinit std::atomic<std::uintptr_t> cursor = 0;

// A long range is judged by one of its granules. A short one has no choice of them, and is measured whole.
Span sampled_part(Span span) noexcept {
  const Span granules = span.inner(huge_page_bytes);
  if (granules.size() <= huge_page_bytes) return span.inner(page_bytes);
  const std::size_t choice = (arch::cycles() * 0x9e3779b97f4a7c15 >> 32U) % (granules.size() / huge_page_bytes);
  return granule_at(granules.start + choice * huge_page_bytes);
}

struct Measured {
  std::size_t bytes = 0, used_bytes = 0, normal_bytes = 0;
  bool is_begun = false;  // The program is known to have touched it.
};

void measure_part(Span part, Measured& sum) noexcept {
  const charges::Facts before = charges::facts_of(part.start);
  if (!before.is_advised && before.charged_bytes == 0) {
    const std::size_t resident = probe::resident_bytes(part);
    sum = {sum.bytes + part.size(), sum.used_bytes + resident, sum.normal_bytes + part.size(),
           sum.is_begun || resident != 0};
    return;
  }
  charges::check(round_down(part.start, huge_page_bytes), os::monotonic_time(), Check::always);
  const charges::Share share = charges::share_of(part);
  sum.bytes += share.bytes;
  sum.used_bytes += share.used_bytes;
  sum.is_begun =
      sum.is_begun || share.used_bytes != 0 || (charges::facts_of(part.start).is_touched && !before.is_reused);
}

bool holds_only_zeros(Span span) noexcept {
  const probe::Layout layout{round_down(span.start, huge_page_bytes), 0};
  const probe::Points points = layout.points_in(span & granule_at(span.start));
  return points != 0 && probe::written(layout, points, 0) == 0;
}

// Probes the charged granules in turn, until there is enough or each has been seen once. Charges are checked only when
// the budget seems spent, so a block that is freed soon is never probed.
template <class HasEnough>
void recheck(HasEnough has_enough) noexcept {
  const Time now = os::monotonic_time();
  if (now < next_recheck.load(std::memory_order_relaxed)) return;
  const std::uintptr_t first = cursor.load(std::memory_order_relaxed);
  std::size_t used_bytes = 0;
  for (Span rest : {Span{first, everywhere.end}, Span{0, first}}) {
    for (std::uintptr_t at = 0; !has_enough() && (at = charges::charged.first_in(rest)) != 0;) {
      used_bytes += charges::check(at, now, Check::if_due);
      rest = rest & Span{at + huge_page_bytes, rest.end};
      cursor.store(rest.start, std::memory_order_relaxed);
    }
  }
  if (used_bytes != 0) return budget::note_resident_change();
  const Time end = os::monotonic_time();
  next_recheck = end + std::min((end - now) * tuning::recheck_divisor, tuning::stale_advice_age);
}

template <class Available>
std::size_t find_room(std::size_t wanted, Caller caller, Available available) noexcept {
  const bool may_read = caller == Caller::malloc;
  if (may_read && !budget::knows_supply()) budget::measure_supply(os::monotonic_time());
  const auto has_enough = [&] { return available() >= wanted; };
  if (!has_enough()) recheck(has_enough);
  if (!has_enough() && may_read && budget::may_have_changed()) budget::measure_process();
  return std::min(available(), wanted);
}

template <class IsWanted>
std::size_t withdraw_while(IsWanted is_wanted, Time min_age) noexcept {
  std::size_t done = 0;
  const Time now = os::monotonic_time();
  for (const Effort effort : {Effort::only_advice, Effort::split}) {
    charges::charged.for_each_in(everywhere, [&](std::uintptr_t granule) {
      if (!is_wanted(done, effort, granule)) return;
      done += charges::check(granule, now, effort == Effort::split ? Check::always : Check::if_due);
      if (charges::age_of(granule, now) >= min_age) done += charges::withdraw(granule, effort);
    });
  }
  return done;
}

void sample(Source source, Span span, Moment moment, bool may_be_in_work) noexcept {
  if (span.empty() || !predictor::wants_sample(source, moment, span.size()) || !probe::is_allowed()) return;
  const Span part = sampled_part(span);
  Measured sum;
  for (std::uintptr_t at = part.start; at < part.end; at = granule_at(at).end) measure_part(part & granule_at(at), sum);
  if (probe::is_dense(sum.used_bytes, sum.bytes)) {
    if (sum.normal_bytes == sum.bytes) predictor::note_zeros(source, holds_only_zeros(part));
    predictor::note_dense(source, span.size());
  } else if (sum.bytes != 0 && !may_be_in_work && (sum.is_begun || moment == Moment::release)) {
    predictor::note_sparse(source);
  }
}

}  // namespace

void sample(Source source, Span span, Moment moment) noexcept { sample(source, span, moment, false); }

// Another thread may be in the middle of filling it.
void sample_last_range(Source source) noexcept {
  sample(source, predictor::last_range(source), Moment::request, !predictor::is_last_range_own(source));
  predictor::set_last_range(source, {});
}

bool may_advise() noexcept {
  return probe::is_allowed() && machine::thp_page_bytes() != 0 && !mapping_count::is_high();
}

std::size_t advisable_bytes(std::size_t wanted, Caller caller) noexcept {
  if (wanted == 0 || !may_advise() || budget::is_resting()) return 0;
  const std::size_t bytes = round_down(find_room(wanted, caller, budget::advisable_bytes), huge_page_bytes);
  if (bytes == 0) note_shortfall();
  return bytes;
}

Advised advise_all(Span granules, Source source, Caller caller) noexcept {
  const std::size_t bytes = advisable_bytes(granules.size(), caller);
  if (bytes == 0) return {};
  charges::speculate(Span::of(granules.data(), bytes), source);
  return {bytes, budget::take_headroom(bytes)};
}

Advised advise(Span granules, Source source, Caller caller) noexcept {
  return advise_all(Span::of(granules.data(), std::min(granules.size(), predictor::likely_bytes(source))), source,
                    caller);
}

std::size_t reusable_bytes(std::size_t wanted) noexcept {
  // Near a limit, what one process cannot give back must leave room for those that come after it.
  const auto available = [] {
    const std::size_t near_limit = saturating_minus(budget::cap_bytes() / 2, charges::bytes());
    return saturating_minus(std::min(budget::room_bytes(), near_limit), tuning::reserved_for_advice_bytes);
  };
  return wanted != 0 && probe::is_allowed() ? find_room(wanted, Caller::malloc, available) : 0;
}

std::size_t irrevocable_bytes(std::size_t wanted) noexcept {
  const std::size_t bytes = find_room(wanted, Caller::call_on_memory, budget::room_bytes);
  if (bytes < wanted) note_shortfall();
  return bytes;
}

void recheck_until(std::size_t charged_bytes) noexcept {
  recheck([&] { return charges::bytes() <= charged_bytes; });
}

bool has_run_short() noexcept { return is_short.exchange(false); }
void note_shortfall() noexcept { is_short = true; }

std::size_t withdraw(std::size_t bytes) noexcept {
  if (bytes == 0) return 0;
  return withdraw_while([&](std::size_t done, Effort, std::uintptr_t) { return done < bytes; }, Time{});
}

void split_partly_freed() noexcept {
  withdraw_while([](std::size_t, Effort, std::uintptr_t granule) { return charges::facts_of(granule).is_partly_freed; },
                 tuning::partly_freed_life);
}

void withdraw_idle() noexcept {
  const std::size_t kept = tuning::idle_budget_bytes + budget::resident_bytes() / tuning::idle_resident_divisor;
  const auto is_wanted = [&](std::size_t, Effort effort, std::uintptr_t) {
    return effort == Effort::only_advice || charges::bytes() > kept;
  };
  withdraw_while(is_wanted, tuning::idle_life / 2);
}

}  // namespace hf::density::speculation

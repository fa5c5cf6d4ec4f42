#include "host/mappings/share.hpp"

#include <utility>

#include "host/common/nodes.hpp"
#include "host/mappings/events.hpp"
#include "os/machine.hpp"
#include "os/signals.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/free_sampler.hpp"
#include "runtime/marks.hpp"

namespace hf::mappings::share {
namespace {

using namespace density;

constinit FreeSampler unmapped(4096);
constinit machine::Residency last_live;

void add_to(machine::Residency& sum, Span span) noexcept {
  const machine::Residency part = machine::measure(span.data(), span.size()).value_or(machine::Residency{});
  sum.resident_bytes += part.resident_bytes;
  sum.huge_bytes += part.huge_bytes;
}

void count_change(machine::Residency from, machine::Residency to) noexcept {
  count(Space::host, Counter::mapped_measured_bytes, to.resident_bytes - from.resident_bytes);
  count(Space::host, Counter::mapped_measured_huge_bytes, to.huge_bytes - from.huge_bytes);
}

// The background thread, or a thread that is ending the process, can afford to try again for a while.
template <class Work>
void with_access(Work work) noexcept {
  const timespec moment{0, 100'000};
  for (int attempt = 0; attempt < 500; ++attempt, os::call(SYS_nanosleep, &moment, nullptr)) {
    const os::BlockedSignals blocked;
    if (const Access access; access) return work();
  }
}

// Ranges that touch, as one.
Span next_stretch(std::uintptr_t address) noexcept {
  Span span;
  with_access([&] {
    for (auto range = ranges.next(address); range; range = ranges.next(range->span.end)) {
      if (range->owner != Owner::program) continue;
      if (!span.empty() && range->span.start != span.end) break;
      span = {span.empty() ? std::max(address, range->span.start) : span.start, range->span.end};
    }
  });
  return span;
}

// Where the table is busy, a span that we have advised is taken to be all in it.
Span followed_part(Span span) noexcept {
  const Access access;
  if (!access) return (marks::in(span)&marks::our_advice) != 0 ? span : Span{};
  Span part;
  ranges.for_each(span, [&](const Range& range) {
    if (range.owner == Owner::program) part = {part.empty() ? range.span.start : part.start, range.span.end};
  });
  return part;
}

}  // namespace

void measure_leaving(Span span) noexcept {
  const Span part = config.reports() && !span.empty() ? followed_part(span) : Span{};
  if (part.empty() || !unmapped.chooses_next()) return;
  machine::Residency sum;
  add_to(sum, part);
  nodes::measure(Space::host, part);
  count_change({}, sum);
}

void measure_live() noexcept {
  if (!is_on) return;
  machine::Residency sum;
  for (Span span = next_stretch(0); !span.empty(); span = next_stretch(span.end)) add_to(sum, span);
  with_access([&] { count_change(std::exchange(last_live, sum), sum); });
}

void measure_nodes() noexcept {
  if (!is_on) return;
  for (Span span = next_stretch(0); !span.empty(); span = next_stretch(span.end)) nodes::measure(Space::host, span);
}

void restart_in_child() noexcept {
  last_live = {};
  // Which counts the inherited memory again.
  if (is_on) with_access([] {});
}

}  // namespace hf::mappings::share

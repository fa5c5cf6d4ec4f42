#include "host/mappings/share.hpp"

#include <utility>

#include "host/mappings/table.hpp"
#include "host/nodes.hpp"
#include "os/machine.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/free_sampler.hpp"

namespace hf::mappings::share {
namespace {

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

// Ranges that touch, as one.
Span next_stretch(std::uintptr_t address) noexcept {
  const Access access;
  Span span;
  for (auto range = access ? ranges.next(address) : std::nullopt; range; range = ranges.next(span.end)) {
    if (!span.empty() && range->span.start != span.end) break;
    span = {span.empty() ? std::max(address, range->span.start) : span.start, range->span.end};
  }
  return span;
}

}  // namespace

void measure_leaving(Span span) noexcept {
  if (!config.reports()) return;
  const std::optional<Range> first = ranges.next(span.start);
  if (!first || first->span.start >= span.end || !unmapped.chooses_next()) return;
  machine::Residency sum;
  ranges.for_each(span, [&](const Range& range) {
    add_to(sum, range.span);
    nodes::measure(Space::host, range.span);
  });
  count_change({}, sum);
}

void measure_live() noexcept {
  if (!is_on) return;
  machine::Residency sum;
  for (Span span = next_stretch(0); !span.empty(); span = next_stretch(span.end)) add_to(sum, span);
  if (const Access access; access) count_change(std::exchange(last_live, sum), sum);
}

void measure_nodes() noexcept {
  if (!is_on) return;
  for (Span span = next_stretch(0); !span.empty(); span = next_stretch(span.end)) nodes::measure(Space::host, span);
}

void restart_in_child() noexcept {
  last_live = {};
  // Which counts the inherited memory again.
  if (is_on) const Access access;
}

}  // namespace hf::mappings::share

#include "host/mappings/events.hpp"

#include <algorithm>
#include <array>

#include "host/density/charges.hpp"
#include "host/density/follower.hpp"
#include "host/density/tuning.hpp"
#include "host/mappings/fresh.hpp"
#include "host/shared/segments.hpp"
#include "os/libc.hpp"
#include "os/module_list.hpp"
#include "runtime/marks.hpp"

namespace hf::mappings {
namespace {

using namespace density;
using Kind = MemoryCall::Kind;

// Few modules have whole granules of zeros.
constinit std::array<Span, 64> static_data{};

// Ours may have come between the call and this event.
void repeat_programs_advice(Span span, int advice) noexcept {
  if ((marks::in(span)&marks::our_advice) != 0) os::advise(span.data(), span.size(), advice);
}

void note_protection(Span span, int protection, Timing timing) noexcept {
  std::size_t new_bytes = 0;
  ranges.for_each(span, [&](Range range) {
    if (range.owner != Owner::program) return;
    if (protection == read_write && !range.is_writable() && !range.is_left_alone) new_bytes += range.span.size();
    range.protection = protection;
    if ((protection & ~read_write) != 0 && !std::exchange(range.is_left_alone, true)) {
      charges::charged.for_each_in(
          range.span, [](std::uintptr_t granule) { charges::withdraw(granule, charges::Effort::only_advice); });
    }
    ranges.put(range);
  });
  if (new_bytes != 0 && new_bytes == span.size()) fresh::note_writable(span, timing);
}

void note_map(const MemoryCall& call, Timing timing) noexcept {
  // What was there may have gone without our seeing it.
  fresh::forget_spare_in(call.target);
  if (!is_followed(call)) return ranges.erase(call.target);
  ranges.put({.span = call.target, .source = predictor::of_mapping(call.target.size()), .protection = call.protection});
  if (call.protection == read_write && (call.flags & MAP_POPULATE) == 0) fresh::note_writable(call.target, timing);
}

void note_remap(Span from, Span to, bool keeps_source, Timing timing) noexcept {
  if (from.empty()) return ranges.erase(to);
  const Span kept = {from.start, from.start + std::min(from.size(), to.size())};
  std::optional<Range> last = ranges.holding({kept.end - page_bytes, kept.end});
  if (to.start != from.start) {
    ranges.erase(to);
    ranges.for_each(kept, [&](Range range) {
      range.span = {range.span.start - from.start + to.start, range.span.end - from.start + to.start};
      if (range.owner == Owner::program) ranges.put(range);
    });
  }
  if (keeps_source) return;
  ranges.erase(to.start == from.start ? Span{kept.end, from.end} : from);
  if (!last || last->owner != Owner::program || to.size() <= from.size()) return;
  last->span = {to.start + from.size(), to.end};
  ranges.put(*last);
  if (last->is_writable() && !last->is_left_alone) fresh::note_writable(last->span, timing);
}

}  // namespace

// The program may believe the place of the spare vacant.
void before_call(const Event& event, Timing timing) noexcept {
  const MemoryCall& call = event.call;
  const auto vacate = timing == Timing::prompt ? fresh::keep_spare_out_of : fresh::forget_spare_in;
  vacate(call.target);
  if (call.kind == Kind::remap) vacate({call.pages.start, call.pages.start + call.target.size()});
  if (call.kind == Kind::unmap) vacate(call.pages);
  fresh::note_leaving(call.pages, timing);
  if (!call.purges()) shared::note_leaving(call.pages, timing);
  // Now, since another thread may be given these addresses as soon as they are free.
  if (call.kind == Kind::unmap) ranges.erase(call.pages);
}

void after_call(const Event& event, Timing timing) noexcept {
  const MemoryCall& call = event.call;
  if (call.kind == Kind::map) note_map(call, timing);
  if (call.kind == Kind::remap) note_remap(call.pages, call.target, (call.flags & MREMAP_DONTUNMAP) != 0, timing);
  if (call.kind == Kind::protect) note_protection(call.pages, call.protection, timing);
  if (call.kind == Kind::advise) repeat_programs_advice(call.pages, call.advice);
}

void add_static_data(const Event& event, Timing /*timing*/) noexcept {
  const Span span = event.call.target;
  auto* const place = std::ranges::find_if(static_data, &Span::empty);
  if (!follows_private || place == static_data.end() || std::ranges::count(static_data, span.start, &Span::start) != 0)
    return;
  ranges.put({.span = *place = span, .source = predictor::of_mapping(span.size())});
  follower::expect_fill(span, 0);
}

void forget_closed_modules(const Event& /*event*/, Timing /*timing*/) noexcept {
  for (Span& span : static_data) {
    if (span.empty() || loader::module_of(span.data())) continue;
    charges::forget(span.inner(huge_page_bytes));
    ranges.erase(std::exchange(span, {}));
  }
}

bool is_followed(const MemoryCall& map) noexcept {
  constexpr int harmless = MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_NORESERVE | MAP_POPULATE;
  return follows_private && (map.flags & ~harmless) == (MAP_PRIVATE | MAP_ANONYMOUS) &&
         (map.protection & ~read_write) == 0 && (map.target.size() >= tuning::min_mapping_bytes || map.is_placed);
}

}  // namespace hf::mappings

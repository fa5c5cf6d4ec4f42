#include "host/mappings/events.hpp"

#include <algorithm>
#include <array>

#include "host/mappings/fresh.hpp"
#include "host/mappings/loans.hpp"
#include "os/libc.hpp"
#include "os/module_list.hpp"

namespace hf::mappings {
namespace {

using Kind = MemoryCall::Kind;

// Few modules have whole granules of zeros.
constinit std::array<Span, 64> static_data{};

// A huge page cannot stay in a granule of which a part changes, and the kernel would make one again from what is left.
void withdraw_around(Span span) noexcept {
  ranges.for_each(span.outer(huge_page_bytes), [](const Range& range) {
    if (range.state == State::lent) {
      // It stays a loan, since it may be resident and unused.
      os::advise(range.span.data(), range.span.size(), MADV_NOHUGEPAGE);
    } else if (is_advised(range.state)) {
      loans::set_state(range.span, State::plain);
    }
  });
}

void note_purge(Span span, State state) noexcept {
  withdraw_around(span);
  // Whole granules, or scattered frees would each make a range.
  ranges.for_each(state == State::freed ? span.outer(huge_page_bytes) : span, [&](const Range& range) {
    if (range.state < State::left_alone && range.state != state)
      loans::set_state(range.state == State::lent ? range.span & span : range.span, state);
  });
}

void note_own_advice(Span span, int advice) noexcept {
  ranges.for_each(span, [&](Range range) {
    if (advice == MADV_NOHUGEPAGE && range.state == State::lent) loans::write_off(range.span);
    // Ours may have come between the call and this event.
    if (range.is_divided) os::advise(range.span.data(), range.span.size(), advice);
    range.state = advice == MADV_HUGEPAGE ? State::own_huge : State::own_normal;
    ranges.put(range);
  });
}

void note_protection(Span span, int protection, Timing timing) noexcept {
  std::size_t new_bytes = 0;
  ranges.for_each(span, [&](Range range) {
    if (protection == read_write && !range.is_writable()) new_bytes += range.span.size();
    range.protection = protection;
    ranges.put(range);
    if ((protection & ~read_write) != 0 && range.state < State::left_alone)
      loans::set_state(range.span, State::left_alone);
  });
  if (new_bytes == 0 || new_bytes != span.size()) return;
  if (timing == Timing::prompt) fresh::judge_last();
  fresh::welcome(span);
}

void note_map(const MemoryCall& call, Timing timing) noexcept {
  // What was there may have gone without our seeing it.
  fresh::forget_spare_in(call.target);
  if (!is_followed(call)) return ranges.erase(call.target);
  if (timing == Timing::prompt && call.protection == read_write) fresh::judge_last();
  ranges.put({call.target, call.protection});
  if ((call.flags & MAP_POPULATE) != 0 && call.protection == read_write && call.target.size() >= huge_page_bytes &&
      loans::is_worthwhile()) {
    loans::set_state(call.target, State::dense);
  } else if (call.protection == read_write) {
    fresh::welcome(call.target);
  }
}

void note_remap(Span from, Span to, bool keeps_source) noexcept {
  if (from.empty()) return ranges.erase(to);
  const Span kept = {from.start, from.start + std::min(from.size(), to.size())};
  std::optional<Range> last = ranges.holding({kept.end - page_bytes, kept.end});
  if (to.start != from.start) {
    ranges.erase(to);
    ranges.for_each(kept, [&](Range range) {
      range.span = {range.span.start - from.start + to.start, range.span.end - from.start + to.start};
      ranges.put(range);
    });
  }
  if (keeps_source) return note_purge(from, State::plain);
  ranges.erase(to.start == from.start ? Span{kept.end, from.end} : from);
  if (!last || to.size() <= from.size()) return;
  last->span = {to.start + from.size(), to.end};
  if (last->state < State::left_alone) last->state = State::plain;
  ranges.put(*last);
  if (last->state == State::plain && last->is_writable()) fresh::welcome(last->span);
}

// The program may believe the place of the spare vacant.
void before(const MemoryCall& call, Timing timing) noexcept {
  const auto vacate = timing == Timing::prompt ? fresh::keep_spare_out_of : fresh::forget_spare_in;
  vacate(call.target);
  if (call.kind == Kind::remap) vacate({call.pages.start, call.pages.start + call.target.size()});
  if (call.kind == Kind::unmap) vacate(call.pages);
  if (timing == Timing::prompt) call.purges() ? fresh::keep_spare_off(call.pages) : fresh::judge_last_if_in(call.pages);
  // Now, since another thread may be given these addresses as soon as they are free.
  if (call.kind == Kind::unmap) ranges.erase(call.pages);
  if (call.purges()) note_purge(call.pages, call.discards() ? State::plain : State::freed);
}

void after(const MemoryCall& call, Timing timing) noexcept {
  if (call.kind == Kind::map) note_map(call, timing);
  if (call.kind == Kind::remap) note_remap(call.pages, call.target, (call.flags & MREMAP_DONTUNMAP) != 0);
  if (call.kind == Kind::protect) note_protection(call.pages, call.protection, timing);
  // The helper may have seen the pages on their way out.
  if (call.discards()) note_purge(call.pages, State::plain);
  if (call.gives(MADV_HUGEPAGE) || call.gives(MADV_NOHUGEPAGE)) {
    if (timing == Timing::prompt) fresh::keep_spare_off(call.pages);
    note_own_advice(call.pages, call.advice);
  }
}

void add_static_data(Span span) noexcept {
  if (std::ranges::count(static_data, span.start, &Span::start) != 0) return;
  auto* const place = std::ranges::find_if(static_data, &Span::empty);
  if (place != static_data.end()) ranges.put({* place = span});
}

void forget_closed_modules() noexcept {
  for (Span& span : static_data) {
    if (!span.empty() && !loader::module_of(span.data())) ranges.erase(std::exchange(span, {}));
  }
}

}  // namespace

bool is_followed(const MemoryCall& map) noexcept {
  // Shorter ones are followed only where the program chose the place, as it does to commit a reservation.
  constexpr std::size_t min_followed_bytes = 32 * KiB;
  constexpr int harmless = MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_NORESERVE | MAP_POPULATE;
  return (map.flags & ~harmless) == (MAP_PRIVATE | MAP_ANONYMOUS) && (map.protection & ~read_write) == 0 &&
         (map.target.size() >= min_followed_bytes || map.is_placed);
}

void apply(const Event& event, Timing timing) noexcept {
  switch (event.kind) {
    case Event::Kind::before_call:
      return before(event.call, timing);
    case Event::Kind::after_call:
      return after(event.call, timing);
    case Event::Kind::static_data:
      return add_static_data(event.call.target);
    case Event::Kind::modules_closed:
      return forget_closed_modules();
  }
}

void forget_what_is_known(Span span) noexcept {
  fresh::forget_spare_in(span);
  ranges.for_each(span, [](const Range& range) {
    if (!os::is_mapped(range.span.data(), range.span.size())) return ranges.erase(range.span);
    if (is_advised(range.state)) loans::set_state(range.span, State::plain);
  });
}

}  // namespace hf::mappings

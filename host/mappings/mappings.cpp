#include "host/mappings/mappings.hpp"

#include <algorithm>

#include "host/auto/density.hpp"
#include "host/auto/helper.hpp"
#include "host/mappings/fresh.hpp"
#include "host/mappings/loans.hpp"
#include "host/mappings/share.hpp"
#include "os/machine.hpp"

namespace hf::mappings {
namespace {

// Shorter ones are followed only where the program chose the place, as it does to commit a reservation.
constexpr std::size_t min_followed_bytes = 32 * KiB;

bool discards(int advice) noexcept {
  constexpr int dont_need_locked = 24;
  return advice == MADV_DONTNEED || advice == dont_need_locked;
}

bool is_followed(const Map& call) noexcept {
  constexpr int harmless = MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_NORESERVE | MAP_POPULATE;
  return (call.flags & ~harmless) == (MAP_PRIVATE | MAP_ANONYMOUS) && (call.protection & ~read_write) == 0 &&
         (call.length >= min_followed_bytes || call.address != nullptr);
}

Span try_packing(const Map& call) noexcept {
  const Access access;
  if (!access || call.protection != read_write) return {};
  fresh::judge_last();
  const bool is_open = call.address == nullptr && (call.flags & ~MAP_NORESERVE) == (MAP_PRIVATE | MAP_ANONYMOUS);
  const std::size_t length = pages_of(nullptr, call.length).size();
  return is_open && call.offset == 0 && length != 0 ? fresh::pack(length, call.flags) : Span{};
}

void add(Span span, int protection, bool will_be_populated = false) noexcept {
  const Access access(span);
  if (!access) return;
  // Only a call that went past us can have made the spare's place vacant.
  if (!(spare & span).empty()) spare = {};
  ranges.put({span, protection});
  if (will_be_populated && loans::is_worthwhile()) {
    loans::set_state(span, State::dense);
  } else if (protection == read_write) {
    fresh::welcome(span);
  }
}

void take_leave_of(Span span) noexcept {
  fresh::judge_last_if_in(span);
  share::measure_leaving(span);
}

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

}  // namespace

long map(const Map& call, long (*make)(const Map&) noexcept) noexcept {
  const bool replaces = (call.flags & MAP_FIXED) != 0;
  if (call.address != nullptr) {
    if (const Access access; access) {
      keep_spare_out_of(Span::of(call.address, call.length));
      if (replaces) take_leave_of(pages_of(call.address, call.length));
    }
  }
  if (!is_followed(call)) {
    const long address = make(call);
    if (address < 0 || (call.length < min_followed_bytes && !replaces)) return address;
    // What was there may have gone without our seeing it.
    const Span span = pages_of(to_pointer(static_cast<std::uintptr_t>(address)), call.length);
    if (const Access access(span); access) ranges.erase(span);
    return address;
  }
  if (const Span packed = try_packing(call); !packed.empty()) {
    call_helper(packed.size());
    return static_cast<long>(packed.start);
  }

  // The advice has to come before the pages.
  const bool populates = (call.flags & MAP_POPULATE) != 0 && call.protection == read_write &&
                         call.length >= huge_page_bytes && density::may_probe &&
                         os::knows_advice(os::advice_populate_write);
  Map changed = call;
  if (populates) changed.flags &= ~MAP_POPULATE;
  const long address = make(changed);
  if (address < 0) return address;
  const Span span = pages_of(to_pointer(static_cast<std::uintptr_t>(address)), call.length);
  add(span, call.protection, populates);
  if (populates) os::advise(span.data(), span.size(), os::advice_populate_write);
  if (call.protection == read_write) call_helper(span.size());
  return address;
}

void note_unmap(Span span) noexcept {
  const Access access(span);
  if (!access) return;
  keep_spare_out_of(span);
  take_leave_of(span);
  ranges.erase(span);
}

void note_purge(Span span, State state) noexcept {
  withdraw_around(span);
  // Whole granules, or scattered frees would each make a range.
  ranges.for_each(state == State::freed ? span.outer(huge_page_bytes) : span, [&](const Range& range) {
    if (range.state < State::left_alone && range.state != state)
      loans::set_state(range.state == State::lent ? range.span & span : range.span, state);
  });
}

void note_advice(Span span, int advice) noexcept {
  const bool purges = discards(advice) || advice == MADV_FREE;
  if (!purges && advice != MADV_HUGEPAGE && advice != MADV_NOHUGEPAGE && advice != os::advice_collapse) return;
  {
    const Access access(span);
    if (!access) return;
    if (!(spare.outer(huge_page_bytes) & span).empty()) keep_spare_out_of(everywhere);
    if (purges) {
      note_purge(span, advice == MADV_FREE ? State::freed : State::plain);
    } else {
      ranges.for_each(span, [&](Range range) {
        if (advice != os::advice_collapse) {
          if (advice == MADV_NOHUGEPAGE && range.state == State::lent) loans::write_off(range.span);
          range.state = advice == MADV_HUGEPAGE ? State::own_huge : State::own_normal;
          ranges.put(range);
        } else if (range.is_divided && range.state < State::own_huge) {
          // It would fail where we have withdrawn a loan.
          loans::set_state(range.span, State::dense);
        }
      });
    }
  }
  if (purges) call_helper(0);
}

void note_advised(Span span, int advice) noexcept {
  // The helper may have seen the pages on their way out.
  if (discards(advice) && span.size() >= huge_page_bytes) note_advice(span, advice);
}

void note_protection(Span span, int protection) noexcept {
  std::size_t new_bytes = 0;
  {
    const Access access(span);
    if (!access) return;
    ranges.for_each(span, [&](Range range) {
      if (protection == read_write && !range.is_writable()) new_bytes += range.span.size();
      range.protection = protection;
      ranges.put(range);
      if ((protection & ~read_write) != 0 && range.state < State::left_alone)
        loans::set_state(range.span, State::left_alone);
    });
    if (new_bytes != 0 && new_bytes == span.size()) {
      fresh::judge_last();
      fresh::welcome(span);
    }
  }
  if (new_bytes != 0) call_helper(new_bytes);
}

void note_break(std::uintptr_t old_end, std::uintptr_t new_end) noexcept {
  const Span change = {round_up(std::min(old_end, new_end), page_bytes),
                       round_up(std::max(old_end, new_end), page_bytes)};
  if (change.empty()) return;
  if (const Access access(change); access) {
    if (new_end < old_end) return ranges.erase(change);
    fresh::judge_last();
  }
  if (new_end < old_end) return;
  add(change, read_write);
  call_helper(change.size());
}

void call_helper(std::size_t new_bytes) noexcept {
  static constinit std::atomic<std::size_t> unannounced_bytes = 0;
  static constinit std::atomic<std::chrono::nanoseconds> last_wake{};
  if (!needs_watching.load(std::memory_order_relaxed) || !density::may_probe || !machine::thp_needs_advice()) return;
  if (!helper::is_running()) return void(helper::keep_running(helper::Call::mapping));
  // Waking it costs more than a mapping does.
  if ((unannounced_bytes += new_bytes) < 2 * huge_page_bytes) return;
  unannounced_bytes = 0;
  if (const auto now = os::monotonic_time(); now - last_wake.load() > std::chrono::milliseconds(2)) {
    last_wake = now;
    helper::nudge();
  }
}

}  // namespace hf::mappings

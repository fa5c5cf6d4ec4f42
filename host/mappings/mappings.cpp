#include "host/mappings/mappings.hpp"

#include <link.h>

#include <algorithm>

#include "host/auto/helper.hpp"
#include "host/mappings/fresh.hpp"
#include "host/mappings/loans.hpp"
#include "host/mappings/share.hpp"
#include "os/loader.hpp"
#include "os/machine.hpp"

namespace hf::mappings {
namespace {

// Shorter ones are followed only where the program chose the place, as it does to commit a reservation.
constexpr std::size_t min_followed_bytes = 32 * KiB;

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

// A huge page cannot stay in a granule of which a part changes, and the kernel would make one again from what is left.
void withdraw_around(Span span) noexcept {
  ranges.for_each(span.outer(huge_page_bytes), [](const Range& range) {
    if (is_advised(range.state)) loans::set_state(range.span, State::plain);
  });
}

void note_module(const dl_phdr_info& module) noexcept {
  for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_W)) continue;
    const std::uintptr_t start = module.dlpi_addr + segment.p_vaddr;
    const Span zeros = Span{start + segment.p_filesz, start + segment.p_memsz}.inner(page_bytes);
    if (zeros.inner(huge_page_bytes).empty() || loader::own_code.contains(zeros.data())) continue;
    const Access access;
    if (!access) return;
    std::size_t known_bytes = 0;
    ranges.for_each(zeros, [&](const Range& range) { known_bytes += range.span.size(); });
    if (known_bytes != zeros.size()) ranges.put({zeros});
  }
}

}  // namespace

long map(const Map& call, long (*make)(const Map&) noexcept) noexcept {
  if ((call.flags & MAP_FIXED) != 0) {
    note_unmap(pages_of(call.address, call.length));
  } else if (call.address != nullptr) {
    if (const Access access; access) keep_spare_out_of(Span::of(call.address, call.length));
  }
  if (!is_followed(call)) {
    const long address = make(call);
    if (address < 0 || call.length < min_followed_bytes) return address;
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
                         call.length >= huge_page_bytes && os::knows_advice(os::advice_populate_write);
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
  fresh::judge_last_if_in(span);
  share::measure_leaving(span);
  ranges.erase(span);
}

void note_purge(Span span, State state) noexcept {
  withdraw_around(span);
  ranges.for_each(span, [&](const Range& range) {
    if (range.state < State::left_alone && range.state != state) loans::set_state(range.span, state);
  });
}

void note_advice(Span span, int advice) noexcept {
  constexpr int dont_need_locked = 24;
  const bool purges = advice == MADV_DONTNEED || advice == dont_need_locked || advice == MADV_FREE;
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
  const Span change = {round_up(std::min(old_end, new_end), page_bytes), round_up(std::max(old_end, new_end), page_bytes)};
  if (change.empty()) return;
  if (const Access access(change); access) {
    if (new_end < old_end) return ranges.erase(change);
    fresh::judge_last();
  }
  if (new_end < old_end) return;
  add(change, read_write);
  call_helper(change.size());
}

void note_static_data() noexcept {
  static constinit std::atomic<unsigned long long> loads_seen = 0;
  struct Walk {
    bool is_first = true, has_news = false;
  } walk;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t /*size*/, void* data) {
        auto& [is_first, has_news] = *static_cast<Walk*>(data);
        if (std::exchange(is_first, false)) has_news = loads_seen.exchange(module->dlpi_adds) != module->dlpi_adds;
        if (has_news) note_module(*module);
        return has_news ? 0 : 1;
      },
      &walk);
  if (walk.has_news) call_helper(0);
}

void call_helper(std::size_t new_bytes) noexcept {
  static constinit std::atomic<std::size_t> unannounced_bytes = 0;
  static constinit std::atomic<std::chrono::nanoseconds> last_wake{};
  if (!needs_watching.load(std::memory_order_relaxed) || !machine::thp_needs_advice()) return;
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

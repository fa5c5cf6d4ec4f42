#include "host/mappings/table.hpp"

#include <algorithm>
#include <utility>

#include "os/memory.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"

namespace hf::mappings {
namespace {

using namespace std::chrono_literals;

// One span around all the changes that were missed.
constinit std::atomic<std::uintptr_t> missed_start = everywhere.end, missed_end = 0;

bool take_lock() noexcept {
  if (os::held_mutexes != 0) return false;
  for (int spin = 0; spin < 500; ++spin) {
    if (locks::try_take(Lock::mappings)) return true;
    arch::pause();
  }
  const timespec moment{0, 10'000};
  for (const auto limit = os::monotonic_time() + 200ms; missed_end == 0 && os::monotonic_time() < limit;) {
    os::call(SYS_nanosleep, &moment, nullptr);
    if (locks::try_take(Lock::mappings)) return true;
  }
  return false;
}

void note_missed(Span span) noexcept {
  for (std::uintptr_t seen = missed_start;
       span.start < seen && !missed_start.compare_exchange_weak(seen, span.start);) {
  }
  for (std::uintptr_t seen = missed_end; span.end > seen && !missed_end.compare_exchange_weak(seen, span.end);) {
  }
}

[[gnu::cold]] void leave_missed_alone() noexcept {
  const std::uintptr_t end = missed_end.exchange(0);
  const Span missed = {missed_start.exchange(everywhere.end), end};
  if (!(spare & missed).empty()) spare = {};
  ranges.for_each(missed, [](Range range) {
    if (is_advised(range.state)) os::advise(range.span.data(), range.span.size(), MADV_NOHUGEPAGE);
    if (range.state < State::left_alone) range.state = State::left_alone;
    ranges.put(range);
  });
}

}  // namespace

Access::Access(Span changing) noexcept : is_held_(take_lock()) {
  if (!is_held_ && !changing.empty()) note_missed(changing);
  if (is_held_ && missed_end.load(std::memory_order_relaxed) != 0) leave_missed_alone();
}

Access::~Access() {
  if (!is_held_) return;
  constexpr auto relaxed = std::memory_order_relaxed;
  auto& host = counters[Space::host];
  host[Counter::mapped_bytes].store(ranges.writable_bytes(), relaxed);
  if (ranges.writable_bytes() > host[Counter::mapped_peak_bytes].load(relaxed))
    host[Counter::mapped_peak_bytes].store(ranges.writable_bytes(), relaxed);
  needs_watching.store(ranges.plain_writable_bytes() + ranges.bytes(State::lent) >= min_watched_bytes ||
                           ranges.bytes(State::filled) != 0,
                       relaxed);
  locks::drop(Lock::mappings, locks::mutexes[locks::rank_of(Lock::mappings)]);
}

void keep_spare_out_of(Span span) noexcept {
  if ((spare & span).empty()) return;
  const Span dropped = std::exchange(spare, {});
  os::call(SYS_munmap, dropped.start, dropped.size());
}

}  // namespace hf::mappings

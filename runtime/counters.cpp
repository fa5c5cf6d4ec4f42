#include "runtime/counters.hpp"

#include <algorithm>
#include <utility>

#include "os/thread_exit.hpp"
#include "runtime/config.hpp"
#include "runtime/resident_peak.hpp"

namespace hf {

void count_bytes(Space space, std::int64_t change) noexcept {
  const auto step = static_cast<std::uint64_t>(change);
  const std::uint64_t live = counters[space][Counter::live_bytes].fetch_add(step, std::memory_order_relaxed) + step;
  std::atomic<std::uint64_t>& peak = counters[space][Counter::peak_bytes];
  std::uint64_t seen = peak.load(std::memory_order_relaxed);
  while (at_least_zero(live) > seen && !peak.compare_exchange_weak(seen, live, std::memory_order_relaxed)) {
  }
  resident_peak::note_change(change);
  if (levels::is_on.load(std::memory_order_relaxed) && space != Space::device) levels::note_host_change(change);
}

void count_placement(Space space, std::uint32_t block_flags) noexcept {
  if ((block_flags & (HUGEFIRST_BLOCK_HUGE | HUGEFIRST_BLOCK_FELL_BACK)) != 0) count(space, Counter::huge_requests);
  if ((block_flags & HUGEFIRST_BLOCK_HUGE) != 0) count(space, Counter::huge_allocations);
  if ((block_flags & HUGEFIRST_BLOCK_FELL_BACK) != 0) count(space, Counter::fallbacks);
  if ((block_flags & HUGEFIRST_BLOCK_P2P) != 0) count(space, Counter::p2p_allocations);
}

void flush_thread_counters() noexcept {
  const ThreadCounters batch = std::exchange(this_thread.counters, {.added_bytes = heap_bytes()});
  // Where a region has begun the counting, what the thread did before is not a change.
  if (counts_small_blocks && (std::exchange(this_thread.has_counted_heap, true) || config.reports()))
    count_bytes(Space::host, static_cast<std::int64_t>(this_thread.counters.added_bytes - batch.added_bytes));
  count(Space::host, Counter::allocations, batch.allocations);
  if (batch.huge_allocations != 0) {
    count(Space::host, Counter::huge_requests, batch.huge_allocations);
    count(Space::host, Counter::huge_allocations, batch.huge_allocations);
  }
  if (!std::exchange(this_thread.exit_is_watched, true)) ThreadExit<flush_thread_counters>::watch();
}

PerSpace<PerCounter<std::uint64_t>> read_counters() noexcept {
  if (this_thread.exit_is_watched) flush_thread_counters();
  PerSpace<PerCounter<std::uint64_t>> counts{};
  for (const Space space : spaces) {
    for (const CounterKey& key : counter_keys) counts[space][key.counter] = counters[space][key.counter];
    counts[space][Counter::live_bytes] = at_least_zero(counts[space][Counter::live_bytes]);
  }
  return counts;
}

void restart_counters() noexcept {
  const std::uint64_t inherited = read_counters()[Space::host][Counter::live_bytes];
  for (auto& space : counters.values) std::ranges::fill(space.values, 0);
  add_bytes(Space::host, inherited);
}

}  // namespace hf

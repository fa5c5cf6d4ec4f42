#include "host/background/upkeep.hpp"

#include <utility>

#include "host/background/idle.hpp"
#include "host/background/thread.hpp"
#include "host/common/glibc_thresholds.hpp"
#include "host/common/mapping_count.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/probe.hpp"
#include "host/density/table.hpp"
#include "host/density/tuning.hpp"
#include "host/pages/page_pool.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

extern "C" {
constinit thread_local std::size_t hugefirst_heap_grown_bytes = 0, hugefirst_heap_freed_bytes = 0;
}

namespace hf::upkeep {
namespace {

using namespace density;

bool takes_turn_to_purge() noexcept {
  static constinit std::atomic<tuning::Time> last_turn{};
  const tuning::Time now = os::monotonic_time();
  tuning::Time last = last_turn;
  return now - last > tuning::idle_life && last_turn.compare_exchange_strong(last, now);
}

// The other policies have no thread, so idle memory goes at later calls.
void see_to_idle_memory_by_calls() noexcept {
  if (idle::held_bytes() <= tuning::base_budget_bytes / 2) return;
  idle::keep_within(page_pool::held_bytes() + machine::first_memory_bytes() / 16);
  if (!background::gives_memory_back() && takes_turn_to_purge()) idle::purge_unneeded();
}

void see_to_idle_memory() noexcept {
  if (glibc::are_set.load(std::memory_order_relaxed) || (machine::is_tight() && idle::is_worth_watching()))
    idle::trim();
  if (!medium::follows_density) return see_to_idle_memory_by_calls();
  if (!idle::is_worth_watching()) return;
  if (!budget::knows_supply() && probe::is_allowed()) budget::measure_supply(os::monotonic_time());
  // Others in the cgroup may need the memory before the background thread comes by.
  idle::keep_within(budget::cap_bytes());
  const bool has_background = !background::is_away_after_fork() && background::keep_running();
  if (medium::allows_parking != has_background) medium::allows_parking = has_background;
  if (!has_background) return idle::trim();
  if (background::gives_memory_back()) return;
  // An MPI rank is seldom idle, and would lose much without reuse.
  idle::keep_within(budget::size_bytes());
  if (takes_turn_to_purge()) idle::purge_unneeded();
}

}  // namespace

void act_on_tally(const medium::Arena* grower) noexcept {
  const os::SavedErrno saved;
  const std::size_t grown = std::exchange(hugefirst_heap_grown_bytes, 0);
  const std::size_t freed = std::exchange(hugefirst_heap_freed_bytes, 0);
  if (grown != 0) {
    idle::make_room(grown, grower);
    mapping_count::update();
    const bool has_work =
        needs_following.load(std::memory_order_relaxed) || charges::bytes() > tuning::min_watched_excess_bytes;
    if (medium::follows_density && has_work && !background::is_away_after_fork()) background::keep_running();
  }
  if (freed == 0) return;
  idle::note_small_pages_freed(freed & ~tally::account_bit);
  see_to_idle_memory();
}

}  // namespace hf::upkeep

#include "host/upkeep.hpp"

#include <utility>

#include "host/auto/helper.hpp"
#include "host/auto/schedule.hpp"
#include "host/idle.hpp"
#include "host/page_pool.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

extern "C" {
constinit thread_local std::size_t hugefirst_heap_grown_bytes = 0, hugefirst_heap_freed_bytes = 0;
}

namespace hf::upkeep {
namespace {

bool takes_turn_to_purge() noexcept {
  static constinit std::atomic<helper::Schedule::Time> last_turn{};
  const helper::Schedule::Time now = os::monotonic_time();
  helper::Schedule::Time last = last_turn;
  return now - last > helper::Schedule::idle_memory_life && last_turn.compare_exchange_strong(last, now);
}

// As for the pool. Others in the cgroup may need the memory before the helper comes by.
bool heaps_hold_too_much() noexcept {
  const std::size_t held = saturating_minus(idle::held_bytes(), page_pool::held_bytes());
  return held > idle::min_watched_bytes && held > machine::first_memory_bytes() / 16;
}

void see_to_idle_memory() noexcept {
  if (machine::is_tight() || heaps_hold_too_much()) idle::trim();
  if (helper::gives_memory_back() || idle::held_bytes() <= idle::min_watched_bytes) return;
  if (!medium::follows_density) {
    if (takes_turn_to_purge()) idle::purge_unneeded();
  } else if (os::is_unmapping_watched() || !helper::keep_running()) {
    idle::trim();
  }
}

}  // namespace

void act_on_tally(const medium::Arena* grower) noexcept {
  const os::SavedErrno saved;
  const std::size_t grown = std::exchange(hugefirst_heap_grown_bytes, 0);
  const std::size_t freed = std::exchange(hugefirst_heap_freed_bytes, 0);
  if (grown != 0) idle::make_room(grown, grower);
  if (freed == 0) return;
  idle::note_small_pages_freed(freed & ~tally::account_bit);
  see_to_idle_memory();
}

}  // namespace hf::upkeep

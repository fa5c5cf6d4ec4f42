#include "host/background/idle.hpp"

#include <algorithm>
#include <atomic>

#include "host/common/glibc_thresholds.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/speculation.hpp"
#include "host/density/tuning.hpp"
#include "host/medium/medium.hpp"
#include "host/pages/page_pool.hpp"
#include "host/small/internals.h"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/memory_supply.hpp"

namespace hf::idle {
namespace {

using namespace density;
using Which = medium::Chunks::Which;

constinit std::atomic<std::size_t> small_freed_bytes = 0;

std::size_t sum_over_small(std::size_t (*bytes_of)(unsigned)) noexcept {
  std::size_t sum = 0;
  for (auto arena = static_cast<unsigned>(hf_je_arena_count()); arena-- > 0;) sum += bytes_of(arena);
  return sum;
}

std::size_t sum_over_medium(std::size_t (medium::Arena::*bytes_of)() const noexcept) noexcept {
  std::size_t sum = 0;
  for (const medium::Arena& arena : medium::arenas()) sum += (arena.*bytes_of)();
  return sum;
}

std::size_t purge_small(std::size_t bytes) noexcept {
  const std::size_t step_bytes = os::is_bare_thread ? tuning::purge_step_bytes : unlimited;
  std::size_t done = 0;
  for (auto arena = static_cast<unsigned>(hf_je_arena_count()); arena-- > 0 && done < bytes;) {
    if (hf_je_dirty_bytes(arena) != 0) done += hf_je_purge(arena, bytes - done, step_bytes);
  }
  return done;
}

// Parts give whole granules, so less than one is carried over.
constinit std::atomic<std::size_t> owed_bytes = 0;

// Growth raises the peak, unless as much goes back or we are within the budget.
struct Debt {
  std::size_t bytes = 0;
  std::size_t charged_bytes = 0;  // The part that charges have to pay, if idle memory does not.
};

// Freed blocks may have been sparse. The kernel's peak is a bound that takes no file.
std::size_t resident_part_of(std::size_t held) noexcept {
  return held <= tuning::base_budget_bytes / tuning::idle_divisor
             ? held
             : std::min(held, machine::peak_bytes().value_or(held));
}

Debt take_debt() noexcept {
  const std::size_t grown = owed_bytes.exchange(0), above_peak = grown - budget::note_growth(grown);
  const std::size_t budget = budget::size_bytes(), held = resident_part_of(held_bytes());
  const std::size_t kept = budget / tuning::idle_divisor;
  // Most charges are only waiting to be checked, and idle memory should not have to go for those.
  if (held <= kept && held + charges::bytes() > budget) speculation::recheck_until(budget - held);
  const std::size_t over = std::max(saturating_minus(held, kept), saturating_minus(held + charges::bytes(), budget));
  return {std::min(grown, over), std::min(above_peak, saturating_minus(charges::bytes(), budget))};
}

// `left` is what idle memory has not paid. Charges that turn out to be in use pay nothing, but end the debt.
void pay_with_charges(Debt debt, std::size_t left) noexcept {
  const std::size_t due = saturating_minus(debt.charged_bytes, debt.bytes - left);
  if (due == 0) return;
  speculation::recheck_until(budget::size_bytes());
  speculation::withdraw(std::min(due, saturating_minus(charges::bytes(), budget::size_bytes())));
}

// Not below a signal handler that has interrupted malloc. And a library that watches for pages to leave may wait.
bool may_purge_at_once() noexcept { return os::held_mutexes == 0 && !os::is_unmapping_watched(); }

// jemalloc's free pages lie between blocks or after them, and glibc would keep some of either.
void trim_small() noexcept {
  const std::size_t kept = glibc::are_set ? glibc::trim_threshold_bytes.load() : tuning::idle_budget_bytes;
  purge_small(saturating_minus(sum_over_small(hf_je_dirty_bytes), kept));
}

}  // namespace

std::size_t held_bytes() noexcept {
  return page_pool::held_bytes() + sum_over_small(hf_je_dirty_bytes) + sum_over_medium(&medium::Arena::idle_bytes);
}

std::size_t excess_bytes() noexcept { return held_bytes() + charges::bytes(); }

bool is_worth_watching() noexcept { return excess_bytes() > tuning::min_watched_excess_bytes; }

// What glibc would have given back goes first. A grower's other free space is where its next blocks may fit.
static std::size_t give_back(std::size_t bytes, const medium::Arena* grower) noexcept {
  std::size_t left = saturating_minus(bytes, page_pool::purge_resident(bytes));
  for (medium::Arena& arena : medium::arenas()) {
    if (left != 0 && arena.surplus_bytes() != 0) left = saturating_minus(left, arena.purge(left, Which::surplus));
  }
  for (medium::Arena& arena : medium::arenas()) {
    if (left == 0 || arena.idle_bytes() == 0 || (&arena == grower && !arena.is_outgrown())) continue;
    arena.unpark();
    left = saturating_minus(left, arena.purge(left));
  }
  return bytes - saturating_minus(left, purge_small(left));
}

void make_room(std::size_t bytes, const medium::Arena* grower) noexcept {
  if ((owed_bytes += bytes) < huge_page_bytes) return;
  const Debt debt = take_debt();
  if (debt.bytes != 0) pay_with_charges(debt, debt.bytes - give_back(debt.bytes, grower));
}

std::size_t make_way(std::size_t bytes) noexcept {
  const std::size_t held = bytes != 0 ? resident_part_of(held_bytes()) : 0;
  const std::size_t over = saturating_minus(held, budget::size_bytes() / tuning::idle_divisor);
  return over == 0 ? 0 : give_back(std::min(bytes, over), nullptr);
}

bool has_room_to_make(std::size_t bytes) noexcept {
  if ((owed_bytes += bytes) < huge_page_bytes) return false;
  if (excess_bytes() > budget::size_bytes() / tuning::idle_divisor) return true;
  budget::note_growth(owed_bytes.exchange(0));
  return false;
}

bool make_room_without_waiting() noexcept {
  const Debt debt = take_debt();
  std::size_t left = debt.bytes;
  if (may_purge_at_once()) {
    left = saturating_minus(left, page_pool::purge_without_waiting(left));
    for (medium::Arena& arena : medium::arenas()) left = saturating_minus(left, arena.purge_without_waiting(left));
    if (os::is_only_thread()) left = saturating_minus(left, purge_small(left));
  }
  pay_with_charges(debt, left);
  left = std::min(left, held_bytes());
  owed_bytes += left;
  return left >= huge_page_bytes;
}

void keep_within(std::size_t bytes) noexcept {
  // A loop's own buffers stay as far as they would under glibc, or it would fault them in again at each turn.
  const std::size_t unclaimed =
      saturating_minus(sum_over_medium(&medium::Arena::idle_bytes), sum_over_medium(&medium::Arena::surplus_bytes));
  const std::size_t also_under_glibc = std::min(unclaimed, 2 * glibc::trim_threshold_bytes.load());
  const std::size_t over = saturating_minus(saturating_minus(excess_bytes(), bytes), also_under_glibc);
  if (over != 0) give_back(std::min(over, saturating_minus(held_bytes(), also_under_glibc)), nullptr);
}

void purge_unneeded() noexcept {
  page_pool::purge_unneeded();
  for (medium::Arena& arena : medium::arenas()) arena.purge_unneeded();
  purge_small(saturating_minus(sum_over_small(hf_je_dirty_bytes), small_freed_bytes.exchange(0)));
}

void note_small_pages_freed(std::size_t bytes) noexcept { small_freed_bytes += bytes; }

void trim() noexcept {
  page_pool::purge(unlimited);
  for (medium::Arena& arena : medium::arenas()) {
    if (arena.is_parking()) arena.unpark();
    if (arena.surplus_bytes() != 0) arena.purge(unlimited, Which::surplus);
  }
  trim_small();
}

// jemalloc's locks cannot be tried, so it is purged only where nobody else could hold them.
void trim_without_waiting() noexcept {
  if (!may_purge_at_once()) return;
  page_pool::purge_without_waiting(unlimited);
  for (medium::Arena& arena : medium::arenas()) arena.purge_without_waiting(unlimited, Which::surplus);
  if (os::is_only_thread()) trim_small();
}

void purge_all_without_waiting() noexcept {
  if (!may_purge_at_once()) return;
  page_pool::purge_without_waiting(unlimited);
  for (medium::Arena& arena : medium::arenas()) arena.purge_without_waiting(unlimited);
  if (os::is_only_thread()) purge_small(unlimited);
}

void purge_all() noexcept {
  page_pool::purge(unlimited);
  for (medium::Arena& arena : medium::arenas()) {
    arena.unpark();
    arena.purge(unlimited);
  }
  purge_small(unlimited);
}

}  // namespace hf::idle

#include "host/density/budget.hpp"

#include <algorithm>
#include <atomic>

#include "core/statistics.hpp"
#include "host/density/charges.hpp"
#include "host/density/tuning.hpp"
#include "os/descriptors.hpp"

namespace hf::density::budget {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

// Of anonymous memory. Files and shared memory are counted once for a job, however many of its processes map them.
constinit std::atomic<std::size_t> own_bytes = 0, own_peak_bytes = 0, inherited_bytes = 0, highest_other_bytes = 0;
constinit std::atomic<std::size_t> headroom_bytes = 0, shared_bytes = 0, cap = unlimited;

// From the last reading of the supply.
constinit std::atomic<std::size_t> machines_cap = unlimited, cgroup_limit_bytes = unlimited, others_in_cgroup_bytes = 0;

// What the program has been given since the charges passed the budget. It may yet fill all of that.
constinit std::atomic<std::size_t> promised_bytes = 0;
constinit std::atomic<bool> is_stale = true, is_supply_known = false, rests = false, has_rested = false;

// Guarded by `is_measuring_supply`.
constinit std::atomic_flag is_measuring_supply;
constinit machine::Stalls last_stalls;
constinit Time last_measured{}, rests_until{}, rest_length{};

std::size_t without_inherited(std::size_t bytes) noexcept {
  return saturating_minus(bytes, inherited_bytes.load(relaxed));
}

std::size_t untouched_advice_bytes() noexcept {
  std::size_t bytes = 0;
  charges::charged.for_each_in(everywhere, [&](std::uintptr_t granule) {
    if (const charges::Facts facts = charges::facts_of(granule); !facts.is_touched) bytes += facts.charged_bytes;
  });
  return bytes;
}

// The counts are the whole machine's. But if anybody's faults wait for compaction, ours would too.
bool was_compaction_a_loss(const machine::Stalls& stalls) noexcept {
  const auto count = static_cast<Time::rep>(stalls.compactions - last_stalls.compactions);
  const auto failures = static_cast<Time::rep>(stalls.failed_compactions - last_stalls.failed_compactions);
  return count > 0 && (2 * failures > count ||
                       stalls.machine_time - last_stalls.machine_time > count * tuning::longest_useful_stall);
}

// Returns whether the job is under pressure.
bool note_stalls(Time now) noexcept {
  const machine::Stalls stalls = machine::stalls();
  const Time gap = now - std::exchange(last_measured, now);
  const bool is_recent = gap < tuning::idle_life;
  const bool is_pressed = is_recent && (stalls.cgroup_time - last_stalls.cgroup_time) * tuning::pressure_divisor > gap;
  if (is_recent && now >= rests_until && was_compaction_a_loss(stalls)) {
    const bool is_again = now - rests_until < rest_length;
    rest_length = is_again ? std::min(2 * rest_length, tuning::longest_rest) : tuning::shortest_rest;
    rests_until = now + rest_length;
    has_rested = true;
  }
  rests = now < rests_until;
  last_stalls = stalls;
  return is_pressed;
}

// A process can fill its cgroup between two readings, and is likely to come back to its peak.
void update_cap() noexcept {
  const std::size_t peak = without_inherited(own_peak_bytes);
  cap = std::min(machines_cap.load(), cap_for({cgroup_limit_bytes, others_in_cgroup_bytes + peak}, peak));
}

}  // namespace

std::size_t size_bytes() noexcept {
  // The peak may have the budget in it.
  const std::size_t needed =
      saturating_minus(without_inherited(own_peak_bytes.load(relaxed)), tuning::base_budget_bytes);
  return std::min(tuning::base_budget_bytes + needed / tuning::peak_divisor, cap_bytes());
}

void charge_shared(std::size_t bytes) noexcept { shared_bytes.fetch_add(bytes, relaxed); }

std::size_t room_bytes() noexcept {
  return saturating_minus(size_bytes(), charges::bytes() + at_least_zero(shared_bytes.load(relaxed)));
}

std::size_t cap_bytes() noexcept { return cap.load(relaxed); }

std::size_t advisable_bytes() noexcept {
  if (is_resting()) return 0;
  return std::min(room_bytes() + headroom_bytes.load(relaxed), saturating_minus(cap_bytes(), charges::bytes()));
}

std::size_t take_headroom(std::size_t bytes) noexcept {
  std::size_t before = headroom_bytes.load(relaxed);
  while (before != 0 && !headroom_bytes.compare_exchange_weak(before, saturating_minus(before, bytes), relaxed)) {
  }
  return std::min(before, bytes);
}

std::size_t note_growth(std::size_t bytes) noexcept {
  if (charges::bytes() > size_bytes()) promised_bytes += bytes;
  return take_headroom(bytes);
}

std::size_t measure_process() noexcept {
  if (charges::bytes() <= size_bytes()) promised_bytes = 0;
  is_stale = false;
  const std::size_t untouched = untouched_advice_bytes();
  const machine::OwnMemory memory = machine::own_memory();
  highest_other_bytes = std::max(highest_other_bytes.load(), memory.other_bytes);
  const std::size_t old_peak = own_peak_bytes;
  const std::size_t peak =
      std::max({old_peak, memory.anonymous_bytes, saturating_minus(memory.peak_bytes, highest_other_bytes)});
  own_peak_bytes = peak;
  own_bytes = memory.anonymous_bytes;
  if (peak != old_peak && is_supply_known) update_cap();
  headroom_bytes =
      memory.anonymous_bytes == 0 ? 0 : saturating_minus(peak, memory.anonymous_bytes + untouched + promised_bytes);
  return saturating_minus(memory.anonymous_bytes, old_peak);
}

std::size_t resident_bytes() noexcept { return without_inherited(own_bytes); }

void note_resident_change() noexcept {
  if (!is_stale.load(relaxed)) is_stale = true;
}

bool may_have_changed() noexcept { return is_stale.load(relaxed); }

// The job's processes share its margin by their sizes, so that together they keep to it.
std::size_t cap_for(const machine::Supply& supply, std::size_t own) noexcept {
  if (supply.limit_bytes == unlimited) return unlimited;
  const std::size_t margin = tuning::base_budget_bytes + supply.limit_bytes / tuning::limit_divisor;
  const std::size_t spare = saturating_minus(supply.limit_bytes, supply.used_bytes);
  const std::size_t shared = std::min(margin, spare / 2), all = std::max({supply.used_bytes, own, std::size_t{1}});
  return static_cast<std::size_t>(__uint128_t{shared} * own / all) +
         saturating_minus(spare, tuning::wide_margin_bytes) / tuning::spare_divisor;
}

void measure_supply(Time now) noexcept {
  if (is_measuring_supply.test_and_set(std::memory_order_acquire)) return;
  os::with_own_descriptors([&] {
    if (!is_supply_known) measure_process();
    const machine::Supply cgroup = machine::supply_of_cgroup();
    others_in_cgroup_bytes =
        saturating_minus(cgroup.used_bytes, without_inherited(machine::own_memory().anonymous_bytes));
    cgroup_limit_bytes = cgroup.limit_bytes;
    machines_cap = note_stalls(now) ? 0 : cap_for(machine::supply_of_machine(), resident_bytes());
    update_cap();
  });
  is_supply_known = true;
  is_measuring_supply.clear(std::memory_order_release);
}

bool knows_supply() noexcept { return is_supply_known.load(relaxed); }
bool is_resting() noexcept { return rests.load(relaxed); }
bool has_ever_rested() noexcept { return has_rested; }

// A child's peak starts at what it shares with its parent.
void restart_in_child() noexcept {
  inherited_bytes = machine::peak_bytes().value_or(own_peak_bytes);
  own_bytes = own_peak_bytes = highest_other_bytes = headroom_bytes = shared_bytes = 0;
  is_stale = true;
  is_supply_known = false;
  is_measuring_supply.clear();
}

}  // namespace hf::density::budget

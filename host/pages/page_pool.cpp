#include "host/pages/page_pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "host/common/glibc_thresholds.hpp"
#include "host/common/host_limit.hpp"
#include "host/common/tally.hpp"
#include "host/density/tuning.hpp"
#include "host/pages/pages.hpp"
#include "os/machine.hpp"
#include "runtime/locks.hpp"

namespace hf::page_pool {
namespace {

constexpr std::size_t max_pool_bytes = GiB, max_unreclaimable_bytes = 64 * MiB;

// Oldest first. No run is shorter than a granule, so the bound on bytes is one on runs too.
constinit std::array<Run, max_pool_bytes / huge_page_bytes> storage{};
constinit std::size_t run_count = 0;
constinit std::atomic<std::size_t> total_bytes = 0;
constinit std::atomic<std::size_t> low_water_bytes = 0;

std::span<Run> runs() noexcept { return {storage.data(), run_count}; }

std::size_t capacity_bytes() noexcept {
  return round_down(std::min(max_pool_bytes, machine::first_memory_bytes() / 16), huge_page_bytes);
}

Run cut(Run& run, std::size_t length) noexcept {
  const Run part{run.start, std::min(length, run.length), run.backing, run.owner};
  run.start += part.length;
  run.length -= part.length;
  total_bytes -= part.length;
  if (run.length == 0) std::move(&run + 1, storage.data() + run_count--, &run);
  return part;
}

Run take(Run* run, std::size_t length) noexcept {
  const Run part = run == nullptr ? Run{} : cut(*run, length);
  low_water_bytes = std::min(low_water_bytes.load(), total_bytes.load());
  return part;
}

void add(Run run) noexcept {
  HF_ASSERT(locks::holds(Lock::page_pool) && run_count < storage.size());
  for (std::size_t i = run_count; i-- > 0;) {
    const Run other = storage[i];
    HF_ASSERT(other.start + other.length <= run.start || run.start + run.length <= other.start);
    const bool touches = other.start + other.length == run.start || run.start + run.length == other.start;
    if (!touches || other.backing != run.backing || other.owner != run.owner) continue;
    cut(storage[i], unlimited);
    run = {std::min(run.start, other.start), run.length + other.length, run.backing, run.owner};
  }
  storage[run_count++] = run;
  total_bytes += run.length;
}

void unmap(const Run& run) noexcept {
  pages::give_back(run.start, run.length, run.backing);
  host_budget.refund(run.length);
}

// A block on normal pages may have ended just inside its last granule.
std::size_t resident_bytes_of(const Run& run) noexcept {
  return run.backing == Backing::normal ? run.length / 2 : run.length;
}

// `with_lock` runs its argument with the lock held, or not at all.
template <class WithLock>
std::size_t unmap_oldest(std::size_t bytes, std::size_t (*bytes_of)(const Run&), WithLock with_lock) noexcept {
  std::size_t done = 0;
  while (done < bytes && held_bytes() != 0) {
    Run oldest;
    with_lock([&] {
      if (run_count != 0)
        oldest = take(
            storage.data(),
            round_up(std::min(bytes - done, os::is_bare_thread ? density::tuning::purge_step_bytes : max_pool_bytes),
                     huge_page_bytes));
    });
    if (oldest.length == 0) break;
    unmap(oldest);
    done += bytes_of(oldest);
  }
  return done;
}

constexpr auto once_free = [](auto work) {
  const auto held = hold(Lock::page_pool);
  work();
};

}  // namespace

void put(Run run, State state) noexcept {
  HF_ASSERT(is_aligned(run.start, huge_page_bytes) && run.length != 0 && run.length % huge_page_bytes == 0);
  HF_ASSERT(page_map::use_of(run.start) == Granule::Use::none);
  const std::size_t capacity = capacity_bytes();
  if (run.length > capacity || run.owner == Owner::nobody || !glibc::may_keep(run.length, held_bytes()))
    return unmap(run);
  // With several nodes, the change may have been of where the pages lie.
  if (state == State::unverified &&
      (run.owner != Owner::anybody || !pages::make_like_new(run.backing, run.start, run.length)))
    return unmap(run);
  // Only auto gives them back by itself. Otherwise the kernel may take them when it is short, at a cost to their next
  // user.
  if (run.backing != Backing::hugetlb && run.backing != Backing::mixed &&
      held_bytes() + run.length > max_unreclaimable_bytes)
    os::advise(run.start, run.length, MADV_FREE);
  tally::ask_for_account();
  while (true) {
    Run oldest;
    {
      const auto held = hold(Lock::page_pool);
      if (total_bytes + run.length <= capacity) return add(run);
      oldest = cut(storage[0], total_bytes + run.length - capacity);
    }
    unmap(oldest);
  }
}

Run take_whole(Backing backing, std::size_t length, Owner owner) noexcept {
  const auto held = hold(Lock::page_pool);
  Run* best = nullptr;
  for (Run& run : runs()) {
    if (run.backing == backing && run.owner == owner && run.length >= length &&
        (best == nullptr || run.length <= best->length))
      best = &run;
  }
  return take(best, length);
}

Run take_part(Backing backing, std::size_t length, Owner owner) noexcept {
  const auto held = hold(Lock::page_pool);
  Run* best = nullptr;
  for (Run& run : runs()) {
    if (run.backing == backing && run.owner == owner && (best == nullptr || run.length > best->length)) best = &run;
  }
  return take(best, length);
}

std::size_t purge(std::size_t bytes) noexcept {
  return unmap_oldest(
      bytes, [](const Run& run) { return run.length; }, once_free);
}

std::size_t purge_resident(std::size_t bytes) noexcept { return unmap_oldest(bytes, resident_bytes_of, once_free); }

std::size_t purge_without_waiting(std::size_t bytes) noexcept {
  return unmap_oldest(bytes, resident_bytes_of, [](auto work) {
    if_free(Lock::page_pool, locks::mutexes[locks::rank_of(Lock::page_pool)], work);
  });
}

bool holds(std::uintptr_t address) noexcept {
  const auto held = hold(Lock::page_pool);
  return std::ranges::any_of(runs(), [&](const Run& run) { return address - to_number(run.start) < run.length; });
}

void purge_unneeded() noexcept {
  purge(low_water_bytes);
  low_water_bytes = total_bytes.load();
}

std::size_t held_bytes() noexcept { return total_bytes.load(std::memory_order_relaxed); }

}  // namespace hf::page_pool

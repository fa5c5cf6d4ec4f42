// While the driver works on a range it is marked as changing, which keeps its record in place, and Lock::pinning is
// held.
#include "gpu/cuda/pinning.hpp"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/pinned_cache.hpp"
#include "gpu/pin_budget.hpp"
#include "host/malloc/allocator.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"
#include "trace/recorder.hpp"

namespace hf::pinning {
namespace {

using settled::PinResult;
using settled::Range;
using settled::ranges;
using Pin = Range::Pin;

constinit std::atomic<bool> is_stopped = false;
constinit std::uint64_t last_use = 0;

// Ends a change. Returns a freed block in which nothing is pinned any more.
std::optional<settled::FreedBlock> now_unpinned(std::uintptr_t start) noexcept {
  Range& range = *ranges.find(start);
  const settled::FreedBlock freed = range.freed;
  range.pin = Pin::none;
  if (freed.length != 0 || (!range.is_watched && !range.is_locked)) ranges.erase(start);
  if (freed.length == 0 || settled::first_overlap(freed.start, freed.length) != nullptr) return std::nullopt;
  return freed;
}

void finish_unpinned(std::uintptr_t start) noexcept {
  const auto freed = [&] {
    const auto held = hold(Lock::settled);
    return now_unpinned(start);
  }();
  if (freed) host::give_back(*freed);
}

enum class Registration { exists, is_gone };

// Unpins the pinned range for which `rank` is lowest, among those that it ranks. False if there is none.
template <class Rank>
bool unpin_one(Rank rank, Registration registration = Registration::exists) noexcept {
  std::uintptr_t start = 0;
  Range range;
  {
    const auto held = hold(Lock::settled);
    std::optional<std::uint64_t> lowest;
    for (auto& [address, candidate] : ranges) {
      const std::optional<std::uint64_t> value = candidate.pin == Pin::pinned ? rank(address, candidate) : std::nullopt;
      if (value && (!lowest || *value < *lowest)) std::tie(lowest, start) = std::pair(value, address);
    }
    if (!lowest) return false;
    range = *ranges.find(start);
    ranges.find(start)->pin = Pin::changing;
  }
  if (registration == Registration::exists) {
    const UsingContext use(range.context);
    const CUresult result = driver.cuMemHostUnregister(to_pointer(start));
    // Its pages must not be reused while the driver may still have them.
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED) {
      const auto held = hold(Lock::settled);
      ranges.find(start)->pin = Pin::pinned;
      return false;
    }
  }
  pin_budget::budget.refund(range.size);
  remove_bytes(Space::pinned, range.size);
  trace::note_release(Space::pinned, to_pointer(start));
  finish_unpinned(start);
  return true;
}

template <class Predicate>
void unpin_each(Predicate is_chosen, Registration registration = Registration::exists) noexcept {
  const auto rank = [&](std::uintptr_t start, const Range& range) {
    return is_chosen(start, range) ? std::optional<std::uint64_t>(0) : std::nullopt;
  };
  while (unpin_one(rank, registration)) {
  }
}

std::size_t bytes_pinned_on_copy() noexcept {
  const auto held = hold(Lock::settled);
  std::size_t bytes = 0;
  for (const auto& [start, range] : ranges) bytes += range.is_watched && range.pin != Pin::none ? range.size : 0;
  return bytes;
}

bool unpin_least_recently_copied() noexcept {
  const device_sync::SyncGuard guard(device_sync::any_device, device_sync::Need::for_memory);
  if (!guard) return false;
  const auto changing = hold(Lock::pinning);
  return unpin_one([](std::uintptr_t, const Range& range) {
    return range.is_watched ? std::optional(range.last_use) : std::nullopt;
  });
}

// For a range that is marked as changing, and whose size is charged.
PinResult register_range(std::uintptr_t start, std::size_t size, const Context& context) noexcept {
  const UsingContext use(context.handle);
  const bool is_pinned =
      context && registering_locks_pages(context.device) &&
      driver.cuMemHostRegister_v2(to_pointer(start), size, CU_MEMHOSTREGISTER_PORTABLE) == CUDA_SUCCESS;
  if (!is_pinned) {
    pin_budget::budget.refund(size);
    finish_unpinned(start);
    return PinResult::refused;
  }
  add_bytes(Space::pinned, size);
  trace::note_allocation({.space = HUGEFIRST_PINNED, .call = HUGEFIRST_CALL_REGISTER, .device = context.device}, size,
                         to_pointer(start));
  const auto held = hold(Lock::settled);
  Range& range = *ranges.find(start);
  range.pin = Pin::pinned;
  range.context = context.handle;
  range.context_id = context.id;
  if (range.freed.length != 0) settled::has_freed_ranges = true;
  return PinResult::pinned;
}

// `claim` marks the range as changing, with Lock::settled held, unless it is no longer to be pinned.
template <class Claim>
std::optional<PinResult> pin(std::uintptr_t start, std::size_t size, const Context& context, Claim claim) noexcept {
  if (!charge(size, pin_budget::settling_limit_bytes())) return PinResult::over_limit;
  const auto changing = hold(Lock::pinning);
  const bool is_claimed = [&] {
    const auto held = hold(Lock::settled);
    return claim();
  }();
  if (is_claimed) return register_range(start, size, context);
  pin_budget::budget.refund(size);
  return std::nullopt;
}

void uncount(Counter counter, std::size_t size) noexcept {
  std::atomic<std::uint64_t>& bytes = counters[Space::host][counter];
  for (std::uint64_t seen = bytes; !bytes.compare_exchange_weak(seen, saturating_minus(seen, size));) {
  }
}

// The caller has a guard.
void pin_copied_block(std::uintptr_t start, std::size_t size) noexcept {
  release_freed_blocks();
  const auto result = pin(start, size, contexts::current(), [&] {
    Range* const range = ranges.find(start);
    if (range == nullptr || !range->is_watched || range->pin != Pin::none || range->size != size || is_stopped)
      return false;
    range->pin = Pin::changing;
    return true;
  });
  {
    const auto held = hold(Lock::settled);
    Range* const range = ranges.find(start);
    if (!result || range == nullptr || std::exchange(range->is_counted, true)) return;
  }
  uncount(Counter::uncopied_bytes, size);
  uncount(Counter::left_pageable_bytes, size);
  const bool is_pinned = *result == PinResult::pinned;
  is_pinned ? count(Space::host, Counter::settled_pinned_bytes, size) : settled::note_pin_failure(*result, size);
  trace::note_settling(start, size, Settle::pin, is_pinned ? Settle::pin : settled::lock(start, size));
}

}  // namespace

PinResult pin_for_program(std::uintptr_t start, std::size_t size, const Context& context) noexcept {
  const device_sync::SyncGuard guard;
  if (!guard || !context) return PinResult::refused;
  settled::is_used = true;
  const auto claim = [&] {
    return settled::first_overlap(start, size) == nullptr &&
           ranges.put(start, {.size = size, .pin = Pin::changing}) != nullptr;
  };
  return pin(start, size, context, claim).value_or(PinResult::refused);
}

void unpin(std::uintptr_t start, std::size_t size, Which which) noexcept {
  if (!settled::is_used.load(std::memory_order_relaxed)) return;
  const auto is_chosen = [&](std::uintptr_t address, const Range& range) {
    return address < start + size && start < address + range.size && (which == Which::any || range.is_watched);
  };
  {
    const auto held = hold(Lock::settled);
    if (settled::first_overlap(start, size) == nullptr) return;
  }
  // Nothing that is watched is pinned during a capture, so that needs only a context's ending to be over.
  const device_sync::SyncGuard guard(device_sync::any_device, which == Which::watched
                                                                  ? device_sync::Need::whenever_possible
                                                                  : device_sync::Need::routine);
  const auto changing = hold(Lock::pinning);
  if (guard) unpin_each(is_chosen);
  const auto held = hold(Lock::settled);
  for (auto& [address, range] : ranges) {
    if (is_chosen(address, range) && range.pin == Pin::none) range.is_watched = false;
  }
  ranges.erase_if([&](const auto& entry) {
    return is_chosen(entry.first, entry.second) && entry.second.pin == Pin::none && !entry.second.is_locked;
  });
}

Sighting sight(std::uintptr_t address) noexcept {
  const auto held = hold(Lock::settled);
  const auto* const entry = settled::first_overlap(address, 1);
  if (entry == nullptr || !entry->second.is_watched) return Sighting::not_watched;
  return entry->second.pin == Pin::none ? Sighting::pageable : Sighting::pinned;
}

void before_copy(std::uintptr_t address, std::size_t size) noexcept {
  std::uintptr_t start = 0;
  std::size_t block_size = 0;
  {
    const auto held = hold(Lock::settled);
    auto* const entry = settled::first_overlap(address, 1);
    if (entry == nullptr || !entry->second.is_watched) return;
    Range& range = entry->second;
    range.last_use = ++last_use;
    if (range.pin != Pin::none || is_stopped || device_sync::is_caching_stopped) return;
    // Each attempt takes four times the copying of the last, so blocks that take turns at the limit stop doing so.
    range.copied_bytes += size;
    if (range.copied_bytes >> (2U * range.attempts) < range.size / 2 || device_sync::is_forbidden()) return;
    start = entry->first;
    block_size = range.size;
    range.copied_bytes = 0;
    range.attempts = static_cast<std::uint8_t>(std::min(range.attempts + 1, 4));
  }
  if (const device_sync::SyncGuard guard; guard) pin_copied_block(start, block_size);
}

void unpin_all_copied() noexcept {
  if (!settled::is_used.load(std::memory_order_relaxed)) return;
  const device_sync::SyncGuard guard(device_sync::any_device, device_sync::Need::whenever_possible);
  const auto changing = hold(Lock::pinning);
  unpin_each([](std::uintptr_t, const Range& range) { return range.is_watched; });
}

void stop_pinning_on_copy() noexcept {
  if (is_stopped && bytes_pinned_on_copy() == 0) return;
  is_stopped = true;
  unpin_all_copied();
}

bool charge(std::size_t bytes, std::size_t limit_bytes) noexcept {
  Budget& budget = pin_budget::budget;
  if (budget.charge_within(limit_bytes, bytes)) return true;
  release_freed_blocks();
  pinned::cache.wait_for_evictions();
  const auto excess = [&] { return saturating_minus(budget.used_bytes() + bytes, limit_bytes); };
  // Nothing gives way in vain.
  if (bytes > limit_bytes || excess() > pinned_blocks.cached_bytes(0) + bytes_pinned_on_copy()) return false;
  pinned::cache.shrink(saturating_minus(pinned_blocks.cached_bytes(0), excess()));
  pinned::cache.wait_for_evictions();
  while (!budget.charge_within(limit_bytes, bytes)) {
    if (!unpin_least_recently_copied()) return false;
  }
  return true;
}

void release_freed_blocks_now() noexcept {
  // Inside the chain, the call may be a host hook's, on its way to a free in a stream callback.
  const device_sync::SyncGuard guard;
  if (!guard || this_thread.is_reentrant) return;
  const auto changing = hold(Lock::pinning);
  settled::has_freed_ranges = false;
  unpin_each([](std::uintptr_t, const Range& range) { return range.freed.length != 0; });
}

void unpin_discarded_now() noexcept {
  if (this_thread.is_reentrant) return;
  for (Span block = settled::next_to_undo(0); !block.empty(); block = settled::next_to_undo(block.end)) {
    unpin(block.start, block.size(), Which::watched);
    settled::undo(block.start, block.size());
  }
  // Cleared only now, so that no other thread's copy overtakes this, and set again for what has come meanwhile.
  settled::has_ranges_to_undo = false;
  if (!settled::next_to_undo(0).empty()) settled::has_ranges_to_undo = true;
}

void note_unregistered(std::uintptr_t start) noexcept {
  unpin_each([&](std::uintptr_t address, const Range&) { return address == start; }, Registration::is_gone);
}

void forget_context(const Context& context) noexcept {
  unpin_each([&](std::uintptr_t, const Range& range) { return range.context_id == context.id; }, Registration::is_gone);
}

}  // namespace hf::pinning

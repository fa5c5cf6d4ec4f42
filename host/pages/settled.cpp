#include "host/pages/settled.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>

#include "os/libc.hpp"
#include "os/warn.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"
#include "trace/recorder.hpp"

namespace hf::settled {
namespace {

// Past our exports, which would take these for changes by the program.
int lock_on_fault(std::uintptr_t start, std::size_t size) noexcept {
  const auto lock = [&] { return os::error_in(os::call(SYS_mlock2, start, size, MLOCK_ONFAULT)); };
  const int error = lock();
  const os::SavedErrno saved;
  rlimit limit{};
  if (error == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == limit.rlim_max) return error;
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && lock() == 0 ? 0 : error;
}

void unlock(std::uintptr_t start, Range& range) noexcept {
  if (std::exchange(range.is_locked, false)) os::call(SYS_munlock, start, range.size);
}

// `keep` is told of each pinned range.
template <class Keep>
bool undo_each(std::uintptr_t start, std::size_t size, Keep keep) noexcept {
  const auto held = hold(Lock::settled);
  bool is_clear = true;
  for (const std::uintptr_t end = start + size;
       auto* const entry = start < end ? first_overlap(start, end - start) : nullptr;) {
    start = entry->first + entry->second.size;
    if (entry->second.pin == Range::Pin::none) {
      unlock(entry->first, entry->second);
      if (entry->second.is_unasked) page_map::at(to_pointer(entry->first)).settling = Granule::Settling::none;
      ranges.erase(std::uintptr_t{entry->first});
    } else {
      keep(entry->first, entry->second);
      is_clear = false;
    }
  }
  return is_clear;
}

}  // namespace

std::pair<const std::uintptr_t, Range>* first_overlap(std::uintptr_t start, std::size_t size) noexcept {
  HF_ASSERT(locks::holds(Lock::settled));
  auto* entry = ranges.at_or_before(start);
  if (entry != nullptr && start - entry->first < entry->second.size) return entry;
  entry = ranges.at_or_after(start);
  return entry != nullptr && entry->first - start < size ? entry : nullptr;
}

void note_pin_failure(PinResult result, std::size_t size) noexcept {
  static constinit WarnOnce warn_once;
  const bool is_over_limit = result == PinResult::over_limit;
  count(Space::host, is_over_limit ? Counter::over_pin_limit_bytes : Counter::pin_refused_bytes, size);
  warn_once("cannot pin ", Bytes{size}, ", so it is locked instead: ",
            is_over_limit ? "it would pass the pin limit (HUGEFIRST_PIN_LIMIT)"
                          : "the driver refused, or no context is current");
}

Settle lock(std::uintptr_t start, std::size_t size, std::size_t counted_bytes) noexcept {
  int error = ENOMEM;
  {
    const auto held = hold(Lock::settled);
    is_used = true;
    Range* range = ranges.find(start);
    if (range == nullptr) range = ranges.put(start, {.size = size});
    if (range != nullptr) range->is_locked = (error = lock_on_fault(start, size)) == 0;
    if (range != nullptr && error != 0 && !range->is_watched && range->pin == Range::Pin::none) ranges.erase(start);
  }
  const std::size_t new_bytes = saturating_minus(size, counted_bytes);
  count(Space::host, error == 0 ? Counter::settled_locked_bytes : Counter::left_pageable_bytes, new_bytes);
  if (error == 0) return Settle::lock;
  static constinit WarnOnce warn_once;
  count(Space::host, Counter::lock_refused_bytes, new_bytes);
  warn_once("cannot lock ", Bytes{size}, ", so it stays pageable: ", libc::error_text(error), " (see ulimit -l)");
  return Settle::pageable;
}

bool undo(std::uintptr_t start, std::size_t size) noexcept {
  return undo_each(start, size, [](std::uintptr_t, Range&) {});
}

void settle_new_block(std::uintptr_t start, std::size_t size, std::size_t old_size, Settle action) noexcept {
  // A lock is on whole huge pages: the kernel cannot put one where only a part of it is locked.
  const bool is_lock = action == Settle::lock;
  const std::size_t length = round_up(size, huge_page_bytes);
  {
    const auto held = hold(Lock::settled);
    is_used = true;
    if (ranges.find(start) != nullptr) return;
    page_map::at(to_pointer(start)).settling = Granule::Settling::unasked;
    ranges.put(start, {.size = is_lock ? length : size, .is_unasked = true, .is_watched = !is_lock});
  }
  if (is_lock) {
    trace::note_settling(start, size, action, lock(start, length, round_up(old_size, huge_page_bytes)));
  } else {
    count(Space::host, Counter::left_pageable_bytes, saturating_minus(size, old_size));
    count(Space::host, Counter::uncopied_bytes, saturating_minus(size, old_size));
  }
}

bool undo_before_resize(std::uintptr_t start, std::size_t length, std::size_t new_length) noexcept {
  if (!is_used.load(std::memory_order_relaxed)) return true;
  if (new_length == length) {
    const auto held = hold(Lock::settled);
    const Range* const range = ranges.find(start);
    if (range != nullptr && range->size == length && range->is_unasked && range->is_locked && !range->is_watched)
      return true;
  }
  return undo(start, length);
}

void end_unasked(Span pages) noexcept {
  if (!is_used.load(std::memory_order_relaxed) || pages.empty() || page_map::is_heap(pages.data())) return;
  const Span block = page_map::block_around(pages.start);
  auto state = Granule::Settling::unasked;
  if (block.empty() || page_map::at(block.data()).settling != state) return;
  os::call(SYS_munlock, block.start, block.size());
  if (page_map::at(block.data()).settling.compare_exchange_strong(state, Granule::Settling::to_be_undone))
    has_ranges_to_undo = true;
}

Span next_to_undo(std::uintptr_t address) noexcept {
  const auto held = hold(Lock::settled);
  for (auto* entry = ranges.at_or_after(address); entry != nullptr; entry = ranges.at_or_after(entry->first + 1)) {
    if (entry->second.is_unasked && page_map::at(to_pointer(entry->first)).settling == Granule::Settling::to_be_undone)
      return {entry->first, entry->first + entry->second.size};
  }
  return {};
}

bool let_go(const FreedBlock& block) noexcept {
  return !is_used.load(std::memory_order_relaxed) ||
         undo_each(block.start, block.length, [&](std::uintptr_t start, Range& range) {
           unlock(start, range);
           range.freed = block;
           has_freed_ranges = true;
         });
}

bool is_hidden(std::uintptr_t address) noexcept {
  if (!is_used.load(std::memory_order_relaxed)) return false;
  const auto held = hold(Lock::settled);
  const auto* const entry = first_overlap(address, 1);
  return entry != nullptr && (entry->second.is_watched || entry->second.freed.length != 0);
}

void restart_in_child(void (*give_back)(const FreedBlock&) noexcept) noexcept {
  if (!is_used) return;
  std::uintptr_t last_given = 0;
  for (const auto& [start, range] : ranges) {
    if (range.freed.length != 0 && std::exchange(last_given, range.freed.start) != range.freed.start)
      give_back(range.freed);
  }
  ranges.erase_if([](const auto&) { return true; });
  has_freed_ranges = false;
}

}  // namespace hf::settled

#include "host/idle.hpp"

#include <algorithm>
#include <atomic>

#include "host/medium/medium.hpp"
#include "host/page_pool.hpp"
#include "host/small/internals.h"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::idle {
namespace {

constexpr std::size_t allowed_bytes = 8 * MiB;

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
  std::size_t done = 0;
  for (auto arena = static_cast<unsigned>(hf_je_arena_count()); arena-- > 0 && done < bytes;) {
    if (hf_je_dirty_bytes(arena) != 0) done += hf_je_purge(arena, bytes - done);
  }
  return done;
}

// Parts give whole granules, so less than one is carried over.
constinit std::atomic<std::size_t> owed_bytes = 0;

std::size_t take_debt() noexcept {
  const std::size_t owed = owed_bytes.exchange(0), held = held_bytes();
  return held <= allowed_bytes ? 0 : std::min(owed, saturating_minus(held, allowed_bytes + used_bytes() / 32));
}

// Not below a signal handler that has interrupted malloc. And a library that watches for pages to leave may wait.
bool may_purge_at_once() noexcept { return os::held_mutexes == 0 && !os::is_unmapping_watched(); }

std::size_t pool_bytes_to_trim() noexcept {
  return saturating_minus(page_pool::held_bytes(), machine::is_tight() ? 0 : 64 * MiB);
}

void trim_small() noexcept {
  if (const std::size_t dirty = sum_over_small(hf_je_dirty_bytes); dirty > allowed_bytes)
    purge_small(dirty - allowed_bytes / 2);
}

}  // namespace

std::size_t held_bytes() noexcept {
  return page_pool::held_bytes() + sum_over_small(hf_je_dirty_bytes) + sum_over_medium(&medium::Arena::idle_bytes);
}

std::size_t used_bytes() noexcept {
  return sum_over_small(hf_je_active_bytes) + sum_over_medium(&medium::Arena::used_bytes);
}

void make_room(std::size_t bytes, const medium::Arena* grower) noexcept {
  if ((owed_bytes += bytes) < huge_page_bytes) return;
  std::size_t left = take_debt();
  left = saturating_minus(left, page_pool::purge_resident(left));
  for (medium::Arena& arena : medium::arenas()) {
    const std::size_t part = &arena != grower || arena.is_outgrown() ? std::min(left, arena.spare_bytes()) : 0;
    if (part != 0) left = saturating_minus(left, arena.purge(part));
  }
  purge_small(left);
}

bool has_room_to_make(std::size_t bytes) noexcept {
  return (owed_bytes += bytes) >= huge_page_bytes && (held_bytes() > allowed_bytes || (owed_bytes = 0, false));
}

bool make_room_without_waiting() noexcept {
  std::size_t left = take_debt();
  if (may_purge_at_once()) {
    left = saturating_minus(left, page_pool::purge_without_waiting(left));
    for (medium::Arena& arena : medium::arenas())
      left = saturating_minus(left, arena.purge_without_waiting(std::min(left, arena.spare_bytes())));
    if (os::is_only_thread()) return purge_small(left), false;
  }
  owed_bytes += left;
  return left >= huge_page_bytes;
}

void purge_unneeded() noexcept {
  page_pool::purge_unneeded();
  for (medium::Arena& arena : medium::arenas()) arena.purge_unneeded();
  purge_small(saturating_minus(sum_over_small(hf_je_dirty_bytes), small_freed_bytes.exchange(0)));
}

void note_small_pages_freed(std::size_t bytes) noexcept { small_freed_bytes += bytes; }

void trim() noexcept {
  page_pool::purge(pool_bytes_to_trim());
  for (medium::Arena& arena : medium::arenas()) {
    if (arena.spare_bytes() > huge_page_bytes) arena.purge(arena.spare_bytes(), medium::Chunks::Holes::stay);
  }
  trim_small();
}

// jemalloc's locks cannot be tried, so it is purged only where nobody else could hold them.
void trim_without_waiting() noexcept {
  if (!may_purge_at_once()) return;
  page_pool::purge_without_waiting(pool_bytes_to_trim());
  for (medium::Arena& arena : medium::arenas()) {
    if (arena.spare_bytes() > huge_page_bytes)
      arena.purge_without_waiting(arena.spare_bytes(), medium::Chunks::Holes::stay);
  }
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

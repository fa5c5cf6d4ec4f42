#include "hooks/host/auto/fills.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "hooks/backing/counters.hpp"
#include "hooks/backing/locks.hpp"
#include "hooks/backing/pages.hpp"

namespace hf::fills {
namespace {

constexpr std::size_t granule = huge_page_bytes;

// A wrong guess makes one window resident.
constexpr std::size_t min_window_bytes = 24 * MiB, filled_per_window_byte = 10;

struct Fill {
  char* block = nullptr;
  char* origin = nullptr;  // Where this writer began.
  char* test = nullptr;    // The first granule that is still on normal pages.
  char* end = nullptr;
  char* marker = nullptr;   // A granule of the window that we leave to the writer, to see when it gets there.
  char* faulted = nullptr;  // We have faulted up to here, but for markers.
  char* last_marker = nullptr;
  char* searched = nullptr;
  density::Contents contents{};
  bool will_be_filled = false, is_counted = false;
};

// Guarded by Lock::fills, which the helper holds while it works on a block. The oldest gives way to a new one.
constinit std::array<Fill, 128> table{};
constinit std::size_t next_slot = 0;
constinit std::atomic<int> waiting_threads = 0;

// The helper would otherwise take the lock again at once.
[[nodiscard]] std::lock_guard<os::Mutex> hold_before_helper() noexcept {
  ++waiting_threads;
  mutexes[static_cast<std::size_t>(Lock::fills)].lock();
  --waiting_threads;
  return {mutexes[static_cast<std::size_t>(Lock::fills)], std::adopt_lock};
}

void add(const Fill& fill) noexcept {
  auto* slot = std::ranges::find(table, nullptr, &Fill::block);
  if (slot == table.end()) slot = &table[next_slot++ % table.size()];
  *slot = fill;
}

std::size_t bytes_between(const char* start, const char* end) noexcept { return static_cast<std::size_t>(end - start); }
bool is_touched(const char* start) noexcept { return density::resident_bytes(start, granule) != 0; }
bool is_full(const Fill& fill, const char* start) noexcept { return density::is_dense(start, granule, fill.contents); }

bool open_window(Fill& fill) noexcept {
  if (fill.test == fill.end || !is_full(fill, fill.test)) return false;
  // A granule that has a normal page gets no huge one, so the window starts ahead of the writer.
  char* start = fill.test + granule;
  while (start != fill.end && is_full(fill, start)) start += granule;
  const std::size_t window =
      min_window_bytes + round_down(bytes_between(fill.origin, start) / filled_per_window_byte, granule);
  fill.test = start + std::min(window, bytes_between(start, fill.end));
  if (start != fill.test && is_touched(start)) start += granule;
  fill.marker = fill.faulted = fill.last_marker = start;
  if (start == fill.test || os::advise(start, bytes_between(start, fill.test), MADV_HUGEPAGE) != 0) return true;
  if (!std::exchange(fill.is_counted, true)) count_placement(Space::host, HUGEFIRST_BLOCK_HUGE);
  return true;
}

// Markers stand a stride apart, and we keep up to two strides ahead: a twelfth of what is filled, if the writer stops.
bool fault_ahead(Fill& fill) noexcept {
  if (!has_idle_core || fill.marker >= fill.test) return false;
  const std::size_t filled = bytes_between(fill.origin, fill.marker) / granule;
  const std::size_t stride = std::clamp<std::size_t>(filled / 24, fill.will_be_filled ? 4 : 1, 8) * granule;
  if (fill.faulted < fill.last_marker - granule) {
    fill.faulted += granule;
    if (fill.faulted < fill.test) os::advise(fill.faulted, granule, pages::advice_populate_write);
    return true;
  }
  if (density::resident_bytes(fill.marker, page_bytes) == 0) return false;
  // If the writer has overtaken us, we start again a little ahead of it.
  char* next = std::max(fill.last_marker, fill.marker + granule);
  while (next < fill.test && density::resident_bytes(next, page_bytes) != 0) next += granule;
  fill.marker = fill.faulted = next;
  fill.last_marker = next + stride;
  return true;
}

// Looks through up to 256 MiB at a time.
bool find_other_writer(Fill& fill) noexcept {
  if (fill.searched <= fill.test || fill.searched >= fill.end) fill.searched = fill.test + granule;
  for (int step = 0; step < 128 && fill.searched < fill.end; ++step, fill.searched += granule) {
    if (!is_full(fill, fill.searched)) continue;
    Fill other = fill;
    other.origin = other.test = other.marker = fill.end = fill.searched;
    add(other);
    return true;
  }
  return false;
}

}  // namespace

void follow(const Fresh& fresh) noexcept {
  const auto held = hold_before_helper();
  add({fresh.block, fresh.block, fresh.huge_end, fresh.end, fresh.start, fresh.start, fresh.start, nullptr,
       fresh.contents, fresh.will_be_filled, fresh.start != fresh.block || fresh.huge_end != fresh.start});
}

void forget(const void* block) noexcept {
  const auto held = hold_before_helper();
  for (Fill& fill : table) {
    if (fill.block == block) fill = {};
  }
}

void forget_all() noexcept {
  table = {};
  waiting_threads = 0;
}

Seen look(Look how) noexcept {
  Seen seen = Seen::no_fills;
  for (std::size_t i = 0; i < table.size(); ++i) {
    while (waiting_threads != 0) sched_yield();
    const auto held = hold(Lock::fills);
    while (i < table.size() - 1 && table[i].block == nullptr) ++i;
    Fill& fill = table[i];
    if (fill.block == nullptr) break;
    const bool has_moved = open_window(fill) || fault_ahead(fill) || (how == Look::thorough && find_other_writer(fill));
    seen = std::max(seen, has_moved ? Seen::progress : Seen::nothing_new);
    if (fill.test == fill.end && (!has_idle_core || fill.marker >= fill.end)) fill = {};
  }
  return seen;
}

}  // namespace hf::fills

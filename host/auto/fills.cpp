#include "host/auto/fills.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"
#include "runtime/marks.hpp"
#include "runtime/page_map.hpp"

namespace hf::fills {
namespace {

// A granule, counted in the writer's direction from where it began.
using Step = std::ptrdiff_t;

constexpr auto granule_bytes = static_cast<std::ptrdiff_t>(huge_page_bytes);

// A wrong guess makes one window resident.
constexpr Step min_window = 12, filled_per_window_step = 10;

struct Fill {
  char* block = nullptr;
  char* origin = nullptr;
  std::ptrdiff_t step_bytes = 0;  // Negative for a writer that works downwards.
  Step end = 0;
  Step test = 0;        // The first granule that is still on normal pages.
  Step probe_step = 0;  // Data in this granule of the window moves the window on.
  Step marker = 0;      // A granule of the window that we leave to the writer, to see when it gets there.
  Step faulted = 0;     // We have faulted up to here, but for markers.
  Step last_marker = 0;
  Step searched = 0;
  density::Contents contents{};
  bool will_be_filled = false, is_counted = false, watches_end = false;

  char* at(Step step) const noexcept { return origin + step * step_bytes; }
  bool is_full(Step step, const density::Probe& memory) const noexcept {
    return memory.is_dense(at(step), huge_page_bytes, contents);
  }

  // For a granule that is probably untouched, where one page is quicker to ask about.
  bool happens_to_be_full(Step step, const density::Probe& memory) const noexcept {
    return memory.is_resident(at(step) + huge_page_bytes / 2) && is_full(step, memory);
  }
};

// Guarded by Lock::fills, which the helper holds while it works on a block. The oldest gives way to a new one.
constinit std::array<std::optional<Fill>, 128> table{};
constinit std::size_t next_slot = 0;
constinit std::atomic<std::size_t> used_slots = 0;  // The rest are empty.
constinit std::atomic<int> waiting_threads = 0;

// The helper would otherwise take the lock again at once.
template <class Work>
void before_helper(Work work) noexcept {
  ++waiting_threads;
  const auto held = hold(Lock::fills);
  --waiting_threads;
  work();
}

void add(const Fill& fill) noexcept {
  HF_ASSERT(locks::holds(Lock::fills));
  std::size_t slot = 0;
  while (slot < used_slots && table[slot]) ++slot;
  if (slot == table.size()) slot = next_slot++ % table.size();
  table[slot] = fill;
  used_slots = std::max(used_slots.load(), slot + 1);
}

// Where the program has advised or mapped something of its own, we neither advise nor touch.
bool is_as_we_made_it(const char* start, std::size_t length) noexcept {
  return (marks::in(Span::of(start, length)) & marks::changed) == 0;
}

// Advises from `start` to a window beyond what is known to be filled.
void advise_window(Fill& fill, Step start, Step filled) noexcept {
  // A block that is filled from both ends has two windows, so the second starts small.
  const Step window = fill.step_bytes < 0 ? std::min(min_window, 3 + filled / 2) : min_window;
  fill.test = std::clamp(filled + window + filled / filled_per_window_step, start, fill.end);
  fill.probe_step = std::max(filled, std::min(filled + window / 3, fill.test - 1));
  if (start == fill.test) return;
  const auto length = static_cast<std::size_t>((fill.test - start) * granule_bytes);
  char* const lowest = std::min(fill.at(start), fill.at(fill.test - 1));
  if (!is_as_we_made_it(lowest, length) || os::advise(lowest, length, MADV_HUGEPAGE) != 0) return;
  const bool holds_a_page = static_cast<std::size_t>((fill.test - filled) * granule_bytes) >= machine::thp_page_bytes();
  if ((machine::thp_enabled() || holds_a_page) && !std::exchange(fill.is_counted, true))
    count_placement(Space::host, HUGEFIRST_BLOCK_HUGE);
}

bool open_window(Fill& fill, const density::Probe& memory) noexcept {
  if (fill.test == fill.end || !fill.is_full(fill.test, memory)) return false;
  // A granule that has a normal page gets no huge one, so the window starts ahead of the writer.
  Step filled = fill.test + 1;
  while (filled != fill.end && fill.is_full(filled, memory)) ++filled;
  const bool is_begun = filled != fill.end && memory.resident_bytes(fill.at(filled), huge_page_bytes) != 0;
  fill.marker = fill.faulted = fill.last_marker = is_begun ? filled + 1 : filled;
  advise_window(fill, fill.marker, filled);
  return true;
}

// A writer of zeros is not seen here. It goes on to the test granule.
bool move_window(Fill& fill, const density::Probe& memory) noexcept {
  if (fill.test == fill.end || fill.probe_step >= fill.test ||
      !memory.shows_data(fill.at(fill.probe_step), huge_page_bytes)) {
    return false;
  }
  advise_window(fill, fill.test, fill.probe_step + 1);
  return true;
}

// Markers stand a stride apart, and we keep up to two strides ahead: a twelfth of what is filled, if the writer stops.
bool fault_ahead(Fill& fill, const density::Probe& memory) noexcept {
  if (!has_idle_core || fill.marker >= fill.test) return false;
  if (fill.faulted < std::min(fill.last_marker, fill.test) - 1) {
    if (is_as_we_made_it(fill.at(++fill.faulted), huge_page_bytes))
      os::advise(fill.at(fill.faulted), huge_page_bytes, os::advice_populate_write);
    return true;
  }
  if (!memory.is_resident(fill.at(fill.marker))) return false;
  const Step stride = std::clamp<Step>(fill.marker / 24, fill.will_be_filled ? 4 : 1, 8);
  // If the writer has overtaken us, we start again a little ahead of it.
  Step next = std::max(fill.last_marker, fill.marker + 1);
  while (next < fill.test && memory.is_resident(fill.at(next))) ++next;
  fill.marker = fill.faulted = next;
  fill.last_marker = next + stride;
  return true;
}

// Stacks, and tables that share a buffer with their text, are filled from the end. The very last granule may be short.
bool find_downward_writer(Fill& fill, const density::Probe& memory) noexcept {
  const Step last = fill.end - 2;
  if (!fill.watches_end || last <= fill.test + 1 || !fill.happens_to_be_full(last, memory)) return false;
  fill.watches_end = false;
  add({.block = fill.block,
       .origin = fill.at(last),
       .step_bytes = -granule_bytes,
       .end = last - fill.test,
       .contents = fill.contents,
       .is_counted = std::exchange(fill.is_counted, true)});
  fill.end = last;
  return true;
}

// Looks through up to 256 MiB at a time.
bool find_other_writer(Fill& fill, const density::Probe& memory) noexcept {
  if (fill.step_bytes < 0) return false;
  if (fill.searched <= fill.test || fill.searched >= fill.end) fill.searched = fill.test + 1;
  for (int step = 0; step < 128 && fill.searched < fill.end; ++step, ++fill.searched) {
    if (!fill.happens_to_be_full(fill.searched, memory)) continue;
    const Step end = std::exchange(fill.end, fill.searched);
    add({.block = fill.block,
         .origin = fill.at(fill.end),
         .step_bytes = granule_bytes,
         .end = end - fill.end,
         .contents = fill.contents,
         .is_counted = std::exchange(fill.is_counted, true),
         .watches_end = std::exchange(fill.watches_end, false)});
    return true;
  }
  return false;
}

}  // namespace

void follow(const Fresh& fresh) noexcept {
  const auto step_of = [&](const char* address) { return (address - fresh.block) / granule_bytes; };
  const Step start = step_of(fresh.start), test = step_of(fresh.huge_end);
  page_map::at(fresh.block).is_followed = true;
  page_map::at(fresh.block).was_purged = false;
  before_helper([&] {
    add({.block = fresh.block,
         .origin = fresh.block,
         .step_bytes = granule_bytes,
         .end = step_of(fresh.end),
         .test = test,
         .probe_step = start,
         .marker = start,
         .faulted = start,
         .last_marker = start,
         .contents = fresh.contents,
         .will_be_filled = fresh.will_be_filled,
         .is_counted = test != 0,
         .watches_end = true});
  });
}

void forget(const void* block) noexcept {
  if (used_slots == 0 || !page_map::at(block).is_followed.exchange(false)) return;
  before_helper([&] {
    for (std::size_t i = 0; i < used_slots; ++i) {
      if (table[i] && table[i]->block == block) table[i].reset();
    }
    while (used_slots != 0 && !table[used_slots - 1]) --used_slots;
  });
}

void forget_all() noexcept {
  std::fill_n(table.begin(), used_slots.exchange(0), std::nullopt);
  waiting_threads = 0;
}

Seen look(Look how, const density::Probe& memory) noexcept {
  Seen seen = Seen::no_fills;
  for (std::size_t i = 0; i < used_slots; ++i) {
    if (waiting_threads != 0) return std::max(seen, Seen::nothing_new);
    const auto held = hold(Lock::fills);
    std::optional<Fill>& slot = table[i];
    if (slot && page_map::at(slot->block).was_purged) slot.reset();
    if (!slot) continue;
    Fill& fill = *slot;
    const bool has_moved = move_window(fill, memory) || open_window(fill, memory) || fault_ahead(fill, memory) ||
                           find_downward_writer(fill, memory) ||
                           (how == Look::thorough && find_other_writer(fill, memory));
    seen = std::max(seen, has_moved ? Seen::progress : Seen::nothing_new);
    if (fill.test == fill.end && (!has_idle_core || fill.marker >= fill.end)) slot.reset();
  }
  return seen;
}

}  // namespace hf::fills

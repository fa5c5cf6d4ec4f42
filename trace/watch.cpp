#include "trace/watch.hpp"

#include <atomic>

#include "os/descriptors.hpp"
#include "os/machine.hpp"
#include "trace/file.hpp"
#include "trace/large_blocks.hpp"
#include "trace/lock.hpp"
#include "trace/mapped.hpp"
#include "trace/modules.hpp"
#include "trace/resident.hpp"
#include "trace/settings.hpp"

namespace hf::trace::watch {
namespace {

// Times are in microseconds.
constexpr std::uint64_t look_gap = 2000, never = UINT64_MAX;

// A small process's peak is not worth splitting finely.
constexpr std::size_t min_step_bytes = 2 * MiB;

struct Task {
  std::uint64_t last, cost;

  bool is_due(std::uint64_t now, std::uint64_t times_its_cost) const noexcept {
    return now - last >= cost * times_its_cost;
  }

  void run(void (*work)(ThreadBuffer&) noexcept, ThreadBuffer& buffer) noexcept {
    const std::uint64_t start = file::microseconds();
    work(buffer);
    last = file::microseconds();
    cost = last - start;
  }
};

struct State {
  std::atomic<std::uint64_t> next_look;  // `never` while a thread is at it.
  bool is_begun;                         // False in a forked child, and in a late trace.
  Task huge_pages, parts;
  std::size_t last_bytes, highest_bytes;  // When the parts were measured.
  std::size_t bytes_at_huge_count;        // The highest at which huge pages were.
  std::size_t earlier_peak_bytes;         // The kernel's, before a late trace.
};

constinit State* state = nullptr;

bool makes_room(ThreadBuffer& buffer) noexcept {
  buffer.commit();
  return ThreadBuffer::own() != nullptr;
}

// The kernel walks all the page tables for this.
void put_huge_pages(ThreadBuffer& buffer) noexcept {
  if (const auto memory = machine::measure_process())
    buffer.put(Op::memory, memory->resident_bytes, memory->huge_bytes);
  modules::look_for_unloads();
}

bool put_large_blocks(ThreadBuffer& buffer) noexcept {
  for (large_blocks::Slot& slot : large_blocks::slots) {
    const Span span = Span::of(to_pointer(slot.start), slot.size);
    if (span.start == 0 || os::sandbox::is_filtered()) continue;
    const std::size_t found =
        os::with_own_descriptors([&] { return resident::bytes_in(machine::open_pagemap(), span.outer(page_bytes)); });
    const std::size_t bytes = std::min(found, span.size());
    if (slot.resident_bytes.exchange(bytes) == bytes) continue;
    if (!makes_room(buffer)) return false;
    buffer.put(Op::residency, span.size(), bytes);
    buffer.put_address(span.data());
  }
  return true;
}

void put_totals(ThreadBuffer& buffer, const resident::Totals& totals, resident::StaticAndStacks fixed) noexcept {
  if (totals.peak_bytes == 0) return;
  buffer.put(Op::resident, totals.peak_bytes > state->earlier_peak_bytes ? totals.peak_bytes : totals.bytes(),
             totals.anonymous_bytes, totals.file_bytes, totals.shared_bytes, fixed.static_bytes, fixed.stack_bytes);
}

void put_parts(ThreadBuffer& buffer) noexcept {
  const resident::Totals totals = resident::totals();
  const Held held;
  if (!put_large_blocks(buffer)) return;
  std::array<mapped::Change, 32> list;  // Filled by the call.
  for (auto changes = mapped::next_changes(0, list); !changes.empty();
       changes = changes.size() == list.size() ? mapped::next_changes(list.back().span.end, list) : changes.first(0)) {
    for (const mapped::Change& change : changes) {
      if (!makes_room(buffer)) return;
      buffer.put(Op::residency, change.span.size(), change.resident_bytes);
      buffer.put_address(change.span.data());
    }
  }
  const resident::StaticAndStacks fixed = totals.anonymous_bytes >= min_step_bytes
                                              ? resident::static_and_stacks(mapped::overlaps)
                                              : resident::StaticAndStacks{};
  put_totals(buffer, totals, fixed);
}

void put_beginning(ThreadBuffer& buffer) noexcept {
  for (large_blocks::Slot& slot : large_blocks::slots) slot.start = 0;
  const resident::Totals totals = resident::totals();
  buffer.put(Op::inherited, totals.anonymous_bytes);
  if (!settings.is_late) return;
  state->earlier_peak_bytes = totals.peak_bytes;
  state->last_bytes = state->highest_bytes = state->bytes_at_huge_count = totals.bytes();
  put_totals(buffer, totals, {});
}

// Each task gets 2% of the time while the process's size changes, and else less. A peak that is higher by a sixteenth
// is measured whatever it costs, and its huge pages if by a quarter.
void look(ThreadBuffer& buffer, std::uint64_t now) noexcept {
  const std::size_t bytes = machine::resident_bytes(), before = state->last_bytes;
  const std::size_t rise = saturating_minus(bytes, state->highest_bytes);
  const bool has_changed = std::max(bytes, before) - std::min(bytes, before) > before / 16 || rise > bytes / 64;
  const bool must_look = rise > std::max(bytes / 16, min_step_bytes);
  if (must_look || (now >= 5 * look_gap && state->parts.is_due(now, has_changed ? 50 : 1000))) {
    state->parts.run(put_parts, buffer);
    state->last_bytes = bytes;
    state->highest_bytes = std::max(state->highest_bytes, bytes);
  }
  const bool must_count = bytes > std::max(state->bytes_at_huge_count + state->bytes_at_huge_count / 4, 16 * MiB);
  if ((must_count || (now >= 5 * look_gap && state->huge_pages.is_due(now, has_changed ? 50 : 1000))) &&
      makes_room(buffer)) {
    state->huge_pages.run(put_huge_pages, buffer);
    state->bytes_at_huge_count = std::max(state->bytes_at_huge_count, bytes);
  }
}

}  // namespace

bool start() noexcept {
  if (state == nullptr) state = static_cast<State*>(file::map_for_this_process(sizeof(State)));
  if (state == nullptr) return false;
  // What a task cost in the last trace still holds.
  state->parts.last = state->huge_pages.last = 0;
  state->is_begun = !settings.is_late;
  state->next_look = settings.is_late ? 0 : look_gap;
  return mapped::start();
}

ThreadBuffer* tick(ThreadBuffer& buffer) noexcept {
  const std::uint64_t now = buffer.tick();
  std::uint64_t due = state->next_look.load(std::memory_order_relaxed);
  if (now < due || !state->next_look.compare_exchange_strong(due, never)) return &buffer;
  std::exchange(state->is_begun, true) ? look(buffer, now) : put_beginning(buffer);
  if (const auto follow = follower.load()) follow();
  const bool has_room = makes_room(buffer);
  state->next_look = (has_room ? buffer.tick() : now) + look_gap;
  return has_room ? &buffer : nullptr;
}

void look_at_end() noexcept {
  ThreadBuffer* const buffer = ThreadBuffer::own();
  if (buffer == nullptr || state->next_look.exchange(never) == never) return;
  buffer->tick();
  if (machine::resident_bytes() > state->last_bytes + min_step_bytes) put_parts(*buffer);
  buffer->commit();
}

void look_at_exit() noexcept {
  ThreadBuffer* const own = ThreadBuffer::own();
  if (own == nullptr) return;
  ThreadBuffer& buffer = *own;
  buffer.tick();
  // Another thread may be at it, and is given a moment.
  const timespec moment{0, 1'000'000};
  bool is_ours = false;
  for (int i = 0; i < 100 && !(is_ours = state->next_look.exchange(never) != never); ++i)
    os::call(SYS_nanosleep, &moment, nullptr);
  if (is_ours) put_parts(buffer);
  if (!makes_room(buffer)) return;
  machine::resident_bytes() >= 8 * MiB ? put_huge_pages(buffer) : modules::look_for_unloads();
  buffer.commit();
}

}  // namespace hf::trace::watch

#include "host/density/table.hpp"

#include <memory>

#include "host/density/tuning.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"
#include "runtime/counters.hpp"
#include "runtime/event_queue.hpp"
#include "runtime/granule_set.hpp"

namespace hf::density {
namespace {

constinit os::Mutex mutex;
constinit EventQueue<Event, 1024> queue{};

// The program's threads that are spinning for the lock, which the background thread would otherwise take again at once.
constinit std::atomic<int> spinners = 0;

// One span around all the events for which the queue had no room.
constinit std::atomic<std::uintptr_t> lost_start = everywhere.end, lost_end = 0;

void note_lost(Span span) noexcept {
  if (span.start == 0) return;
  for (std::uintptr_t seen = lost_start; span.start < seen && !lost_start.compare_exchange_weak(seen, span.start);) {
  }
  for (std::uintptr_t seen = lost_end; span.end > seen && !lost_end.compare_exchange_weak(seen, span.end);) {
  }
}

bool try_lock() noexcept {
  if (os::is_bare_thread) {
    for (int spin = 0; spin < 1000 && spinners.load(std::memory_order_relaxed) > 0; ++spin) arch::pause();
    return mutex.try_lock_briefly();
  }
  if (mutex.try_lock()) return true;
  ++spinners;
  const bool is_held = mutex.try_lock_briefly();
  --spinners;
  return is_held;
}

// Not for ever, or other threads could keep this one at it.
void catch_up() noexcept {
  for (int count = 0; count < 2048; ++count) {
    const std::optional<Event> event = queue.pop();
    if (!event) break;
    event->apply(*event, Timing::late);
  }
  if (lost_end.load(std::memory_order_relaxed) == 0) return;
  const std::uintptr_t end = lost_end.exchange(0);
  ++losses;
  ranges.for_each(everywhere & Span{lost_start.exchange(everywhere.end), end}, [](const Range& range) {
    if (range.owner != Owner::program || !os::is_mapped(range.span.data(), range.span.size())) ranges.erase(range.span);
  });
}

void publish_and_unlock() noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  auto& host = counters[Space::host];
  const std::size_t mapped_bytes = ranges.programs_writable_bytes();
  host[Counter::mapped_bytes].store(mapped_bytes, relaxed);
  if (mapped_bytes > host[Counter::mapped_peak_bytes].load(relaxed))
    host[Counter::mapped_peak_bytes].store(mapped_bytes, relaxed);
  needs_following.store(ranges.writable_bytes() >= tuning::min_followed_bytes, relaxed);
  mutex.unlock();
}

// For what was queued while the lock was being dropped.
void catch_up_if_free() noexcept {
  if (!queue.can_pop() || !mutex.try_lock()) return;
  catch_up();
  publish_and_unlock();
}

}  // namespace

// Events have to keep their order, and another thread may be half way through queueing one.
Access::Access() noexcept : is_held_(try_lock()) {
  if (!is_held_) return;
  catch_up();
  if (!(is_held_ = queue.empty())) publish_and_unlock();
}

Access::~Access() {
  if (!is_held_) return;
  publish_and_unlock();
  catch_up_if_free();
}

void post(const Event& event) noexcept {
  if (const Access access; access) return event.apply(event, Timing::prompt);
  if (!queue.push(event)) note_lost(event.call.pages), note_lost(event.call.target);
  catch_up_if_free();
}

void restart_table_in_child() noexcept {
  spinners = 0;
  if (mutex.try_lock()) {
    catch_up();
  } else {
    std::construct_at(&mutex)->lock();
    std::construct_at(&ranges);
    ++losses;
  }
  queue.clear();
  publish_and_unlock();
}

}  // namespace hf::density

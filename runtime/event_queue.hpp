// Where a thread that must not wait leaves an event for whoever holds the lock that it could not get.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <optional>

namespace hf {

// Starts as zeros. Any thread may push, with its signals blocked; one at a time may pop.
template <class Event, std::size_t capacity>
class EventQueue {
 public:
  // False if it is full.
  [[nodiscard]] bool push(const Event& event) noexcept {
    std::size_t number = pushed_.load();
    do {
      if (number - popped_.load() >= capacity && number == pushed_.load()) return false;
    } while (!pushed_.compare_exchange_weak(number, number + 1));
    Slot& slot = slots_[number % capacity];
    slot.event = event;
    slot.holds = number + 1;
    return true;
  }

  // Nothing while the oldest is still being pushed, so that events keep their order.
  std::optional<Event> pop() noexcept {
    if (!can_pop()) return std::nullopt;
    const Event event = slots_[popped_ % capacity].event;
    ++popped_;
    return event;
  }

  bool can_pop() const noexcept {
    const std::size_t number = popped_;
    return number != pushed_ && slots_[number % capacity].holds == number + 1;
  }

  bool empty() const noexcept { return popped_ == pushed_; }

  // In a forked child, which may have lost a thread in the middle of a push.
  void clear() noexcept { popped_ = pushed_.load(); }

 private:
  struct Slot {
    std::atomic<std::size_t> holds;  // One more than the event's number.
    Event event;
  };

  std::atomic<std::size_t> pushed_, popped_;
  std::array<Slot, capacity> slots_;
};

}  // namespace hf

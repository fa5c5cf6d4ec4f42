// The table of ranges, and its lock, for which nobody waits: the holder may be a thread that has been stopped.
//
// The table only ever leads to advice, so a wrong entry costs speed and no data.
#pragma once

#include <atomic>

#include "host/density/ranges.hpp"
#include "runtime/memory_call.hpp"

namespace hf::density {

// These two only with an Access. The second counts the times that events were lost.
inline constinit Ranges ranges;
inline constinit std::size_t losses = 0;

// Whether the table has enough to be worth a thread. It may be read without the lock.
inline constinit std::atomic<bool> needs_following = false;

// The lock if it is free, with the table brought up to date. In a call on memory, signals have to be blocked.
class [[nodiscard]] Access {
 public:
  Access() noexcept;
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
  ~Access();

  explicit operator bool() const noexcept { return is_held_; }

 private:
  bool is_held_;
};

// A late event has been in the queue, so the call has long been made and the program has gone on.
enum class Timing : bool { prompt, late };

struct Event {
  void (*apply)(const Event&, Timing) noexcept = nullptr;
  MemoryCall call;  // Where there was none, only its spans are used.
  Owner owner = Owner::program;
  Source source{};
};

// Applies an event, or queues it for the holder of the lock.
void post(const Event& event) noexcept;

// A child whose parent was in the middle of a change begins with an empty table.
void restart_table_in_child() noexcept;

}  // namespace hf::density

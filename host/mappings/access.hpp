// The lock on the table of mappings, for which nobody waits. Its holder may be a thread that a debugger has stopped.
#pragma once

#include "host/mappings/events.hpp"
#include "host/mappings/table.hpp"

namespace hf::mappings {

// The lock if it is free, with the table brought up to date. On a thread of the program's, signals have to be blocked.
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

// Applies an event, or queues it for the holder of the lock. Returns whether it was applied.
bool post(const Event& event) noexcept;

// A child whose parent was in the middle of a change begins with an empty table.
void restart_in_child() noexcept;

}  // namespace hf::mappings

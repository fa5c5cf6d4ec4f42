// The helper's part: it finds where the program fills its own memory, and keeps loans ahead of each fill.
#pragma once

#include <chrono>

namespace hf::mappings {

class Watch {
 public:
  using Time = std::chrono::nanoseconds;

  explicit Watch(Time now) noexcept : last_progress_(now), last_fault_(now) {}

  // The program has mapped more.
  void note_news(Time now) noexcept;

  // Does what is due, given how many page faults the process has had. Returns how long until more may be.
  Time take_turn(Time now, long faults) noexcept;

 private:
  Time last_progress_, last_fault_, next_look_{}, next_collapse_{}, next_measurement_{};
  long faults_ = 0;
};

}  // namespace hf::mappings

// Running a program to measure it, with its output kept from the terminal.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "cli/common/endings.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/preload.hpp"

namespace hf::cli {

using Deadline = std::chrono::steady_clock::time_point;

struct TimedRun {
  enum class End { by_itself, at_deadline, by_interrupt };

  End end = End::by_itself;
  int wait_status = 0;
  double seconds = 0;
  std::uint64_t peak_bytes = 0;                             // Of all its processes together.
  double user_seconds = 0, system_seconds = 0, faults = 0;  // Of all that were waited for.
  std::uint64_t output_hash = 0;
  std::string last_output, last_errors;
};

// Each run reads standard input from the same place if that is a file, and otherwise gets none. At the deadline, or
// when we are interrupted, the program's process group is ended. `tick` is called several times a second.
TimedRun run_timed(
    const Command& command, const Variables& variables, Deadline deadline, const std::function<void()>& tick = [] {});

}  // namespace hf::cli

// What page faults cost a run, which is most of what an allocator can save.
#pragma once

#include <string>

#include "cli/launch/timed_run.hpp"

namespace hf::cli {

// Timed here and now: taking a normal page, and giving it back.
double seconds_per_fault();

// Sentences about a run without the preload.
std::string faults_text(const TimedRun& run, double fault_seconds);

// Of the run's time. Below the second, tune says that no allocator will help.
double fault_percentage(const TimedRun& run, double fault_seconds);
inline constexpr double hopeless_percentage = 3;

}  // namespace hf::cli

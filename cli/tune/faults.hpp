// What page faults cost a run, which is most of what an allocator can save.
#pragma once

#include <string>

#include "cli/timed_run.hpp"

namespace hf::cli {

// Timed here and now: taking a normal page, and giving it back.
double seconds_per_fault();

// Sentences about a run without the preload.
std::string faults_text(const TimedRun& run, double fault_seconds);

}  // namespace hf::cli

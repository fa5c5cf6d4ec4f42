// What `hugefirst doctor --test-gpu` tries. The command runs itself for each, with the library and without.
#pragma once

#include <span>
#include <string_view>

namespace hf::cli {

class TrialGpu;

struct GpuTrial {
  std::string_view name, finding;
  std::string_view avoided_by;     // Options, without their prefix.
  void (*run)(const TrialGpu&);    // Prints what it sees, which has to be the same both ways,
  std::string_view expected = {};  // or this under the library, if there is one.
  std::string_view option = {};    // Set for it, as NAME=value.
};

std::span<const GpuTrial> gpu_trials();

// Prints a line of "name microseconds" for each of these.
inline constexpr std::string_view timing_trial = "times";

inline constexpr std::string_view gpu_trial_argument = "--trial-gpu";
int make_gpu_trial(std::string_view name);

}  // namespace hf::cli

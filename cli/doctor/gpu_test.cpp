// hugefirst doctor --test-gpu
#include <sstream>

#include "cli/common/failure.hpp"
#include "cli/doctor/findings.hpp"
#include "cli/doctor/gpu_trials.hpp"
#include "cli/launch/timed_run.hpp"

namespace hf::cli {
namespace {

constexpr std::chrono::seconds time_for_trial(15), time_for_all_trials(120);

constexpr std::string_view too_slow = "it did not end in time";

struct Seen {
  bool is_whole;
  std::string text;  // Or why there is none.
};

Seen see_trial(std::string_view name, const Variables& variables, Deadline last_deadline) {
  if (Deadline::clock::now() >= last_deadline) return {false, "the time was up"};
  const TimedRun run =
      run_timed({std::filesystem::read_symlink("/proc/self/exe"), std::string(gpu_trial_argument), std::string(name)},
                variables, std::min(last_deadline, Deadline::clock::now() + time_for_trial));
  if (run.end == TimedRun::End::by_interrupt) throw Failure(130, "interrupted");
  if (run.end == TimedRun::End::at_deadline) return {false, std::string(too_slow)};
  if (run.wait_status == 0) return {true, run.last_output};
  return {false, fmt::format("it ended with {}: {}", ending_text(run.wait_status), trim(run.last_errors))};
}

std::string export_line(std::string_view option) {
  return option.empty() ? "" : fmt::format("export {}{}", option_prefix, option);
}

// Returns whether the library is in the clear.
bool judge_trial(Findings& findings, const GpuTrial& trial, Deadline deadline) {
  Variables variables = preload_variables();
  if (std::string_view value = trial.option; !value.empty()) {
    const std::string_view name = take_until(value, "=");
    variables.emplace_back(fmt::format("{}{}", option_prefix, name), value);
  }
  const Seen alone = see_trial(trial.name, without_library(), deadline);
  if (!alone.is_whole) {
    findings.add(trial.name, Health::note, "not tried, since without the library " + alone.text);
    return true;
  }
  const Seen got = see_trial(trial.name, variables, deadline);
  findings.document["gpu_checks"][std::string(trial.name)] = {{"driver", alone.text}, {"hugefirst", got.text}};
  const std::string_view wanted = trial.expected.empty() ? alone.text : trial.expected;
  const bool is_right = got.is_whole && got.text == wanted;
  findings.add(
      trial.name, is_right ? Health::ok : Health::problem,
      is_right ? std::string(trial.finding) : fmt::format("expected {}but with the library {}", wanted, got.text),
      export_line(trial.avoided_by));
  return is_right;
}

bool judge_times(Findings& findings, Deadline deadline) {
  const Seen alone = see_trial(timing_trial, {}, deadline),
             with = see_trial(timing_trial, preload_variables(), deadline);
  if (!alone.is_whole || !with.is_whole) {
    findings.add("times", alone.is_whole ? Health::problem : Health::note, alone.is_whole ? with.text : alone.text,
                 alone.is_whole ? export_line("POLICY=off") : "");
    return !alone.is_whole;
  }
  std::istringstream before(alone.text), after(with.text);
  std::string name;
  for (double driver = 0, ours = 0; before >> name >> driver && after >> name >> ours;) {
    findings.document["gpu_times"][name] = {{"driver_microseconds", driver}, {"hugefirst_microseconds", ours}};
    const bool is_slower = ours > 1.5 * driver + 5, is_device = name.starts_with("allocate");
    std::ranges::replace(name, '_', ' ');
    findings.add("time", is_slower ? Health::note : Health::ok,
                 fmt::format("{}: {:.1f} µs, against {:.1f} with the driver alone", name, ours, driver),
                 export_line(is_device ? "DEVICE_POLICY=off" : "PINNED_POLICY=off"));
  }
  return true;
}

}  // namespace

bool test_gpu(Findings& findings, const Config& config) {
  const Deadline deadline = Deadline::clock::now() + time_for_all_trials;
  remove_own_variables();
  set_variables({{"HUGEFIRST_CONFIG", "none"}});
  Seen first = see_trial(gpu_trials().front().name, {}, deadline);
  // A driver that hangs would hang this process too.
  if (first.text != too_slow) {
    examine_gpus(findings, config);
    if (findings.document["gpus"].empty()) first = {false, "there is no GPU to test"};
  }
  if (!first.is_whole) {
    findings.add("GPU test", Health::problem, first.text);
    return false;
  }
  bool has_passed = true;
  for (const GpuTrial& trial : gpu_trials()) has_passed = judge_trial(findings, trial, deadline) && has_passed;
  return judge_times(findings, deadline) && has_passed;
}

}  // namespace hf::cli

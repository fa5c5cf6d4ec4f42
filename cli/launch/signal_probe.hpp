// Tells a signal to the whole job from one to us alone, which look the same when they arrive.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <string_view>

namespace hf::cli {

// An idle process beside the program, which reports the signals that it gets. Those have reached the program too.
class SignalProbe {
 public:
  // It is this command under another name, or `pkill hugefirst` would look like a signal to the job.
  static constexpr std::string_view name = "signal-probe";
  [[noreturn]] static void serve();

  // Every signal must be blocked already.
  SignalProbe();
  SignalProbe(const SignalProbe&) = delete;
  SignalProbe& operator=(const SignalProbe&) = delete;
  ~SignalProbe();

  bool has_seen(int signal);

 private:
  pid_t pid_ = -1;
  int reports_ = -1;
  std::map<int, std::chrono::steady_clock::time_point> seen_;
};

}  // namespace hf::cli

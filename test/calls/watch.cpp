#include "test/calls/watch.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "test/calls/doors.hpp"

namespace test {
namespace {

const unsigned long patience_seconds = variable("CALLS_PATIENCE", 20);
std::atomic<const char*> step_what = "the scenario", step_how = "";
char failure_line[512];

void report_signal(int number) { fail_step(number == SIGALRM ? "hangs" : "crashes"); }

}  // namespace

void start_watch() {
  for (const int number : {SIGALRM, SIGSEGV, SIGBUS}) signal(number, report_signal);
  begin_step("the scenario");
}

void begin_step(const char* what, const char* how) {
  step_what = what;
  step_how = how;
  alarm(static_cast<unsigned>(patience_seconds));
}

void add_to_failures(const std::string& line) {
  std::snprintf(failure_line, sizeof failure_line, "%s\n", line.c_str());
}

void fail_step(const char* why) {
  const char *const how = step_how, *const last = failure_line;
  for (const char* const text : {step_what.load(), *how != 0 ? " " : "", how, ": ", why, "\n", last})
    raw_call(SYS_write, STDERR_FILENO, text, std::strlen(text));
  // The library intercepts _exit, and may be what hangs.
  raw_exit(1);
}

std::string ending_of(pid_t child) {
  CHECK(child > 0);
  // The child's own watch should speak first, and ours not at all.
  const unsigned seconds_left = alarm(0);
  int status = 0;
  bool hangs = false;
  for (unsigned long waited_us = 0; waitpid(child, &status, WNOHANG) == 0;) {
    const unsigned long pause_us = std::clamp(waited_us / 4, 200UL, 20'000UL);
    usleep(static_cast<unsigned>(pause_us));
    waited_us += pause_us;
    if (waited_us > patience_seconds * 1'500'000) hangs = kill(child, SIGKILL) == 0;
  }
  if (seconds_left != 0) alarm(static_cast<unsigned>(patience_seconds));
  if (hangs) return "hangs";
  return WIFEXITED(status) ? "exit " + std::to_string(WEXITSTATUS(status))
                           : "signal " + std::to_string(WTERMSIG(status));
}

std::string ending_of(const std::function<void()>& action_of_child) {
  const pid_t child = fork();
  if (child == 0) {
    begin_step("the child");
    action_of_child();
    raw_exit(0);
  }
  return ending_of(child);
}

void check_case(const std::string& name, const std::function<void()>& action) {
  const std::string ending = ending_of(action);
  if (ending != "exit 0") dprintf(STDERR_FILENO, "  in the case of %s: %s\n", name.c_str(), ending.c_str());
}

unsigned long variable(const char* name, unsigned long otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::strtoul(value, nullptr, 10) : otherwise;
}

}  // namespace test

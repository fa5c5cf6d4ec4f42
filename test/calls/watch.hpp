// Turns a hang or a crash into a failure that says what the scenario was doing.
//
// A step may take CALLS_PATIENCE seconds, 20 unless that is set.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

namespace test {

void start_watch();

// Names the step, and gives it the full time. It is safe in a signal handler, and the texts have to outlive the step.
void begin_step(const char* what, const char* how = "");

// Is printed after a hang, a crash or fail_step.
void add_to_failures(const std::string& line);
[[noreturn]] void fail_step(const char* why);

// "exit 0", "signal 11", or "hangs" for a child that had to be killed.
std::string ending_of(pid_t child);
std::string ending_of(const std::function<void()>& action_of_child);

// Runs a case in a child. If it fails, names it on standard error, which fails the scenario but lets the others run.
void check_case(const std::string& name, const std::function<void()>& action);

// A number from the environment.
unsigned long variable(const char* name, unsigned long otherwise);

}  // namespace test

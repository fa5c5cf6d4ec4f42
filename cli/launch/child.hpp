// Running a program so that it is as if the user had started it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace hf::cli {

using Command = std::vector<std::string>;

// Where the shell would find it. Throws with the shell's statuses, 127 and 126.
std::filesystem::path find_program(const std::string& name);

[[noreturn]] void become(const Command& command);

struct Ended {
  pid_t pid = 0;
  int wait_status = 0;
  std::uint64_t peak_bytes = 0;  // Resident, of the largest among it and the descendants that were waited for.
};

// Is given the program's ID when that has started, and returns how long to wait before it is called again.
using Look = std::function<std::chrono::nanoseconds(pid_t)>;

// Passes signals on until the program ends.
Ended run_and_wait(const Command& command, const Look& look);

// Ends this process in the way that the program ended.
[[noreturn]] void end_like(int wait_status);

}  // namespace hf::cli

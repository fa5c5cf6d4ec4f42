// Running a program so that it is as if the user had started it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace hf::cli {

using Command = std::vector<std::string>;

// Where the shell would find it. Throws with the shell's statuses, 127 and 126.
std::filesystem::path find_program(const std::string& name);

[[noreturn]] void become(const Command& command);

// Passes signals on until the program ends. Returns its wait status.
int run_and_wait(const Command& command);

// Ends this process in the way that the program ended.
[[noreturn]] void end_like(int wait_status);

}  // namespace hf::cli

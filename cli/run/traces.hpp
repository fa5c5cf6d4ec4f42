// The traces that a run has just left.
#pragma once

#include <filesystem>
#include <vector>

#include "cli/launch/child.hpp"
#include "os/path_template.hpp"

namespace hf::cli {

// Marks the files of the programs to come, since other runs and ranks may use their folder too. Returns the variable.
std::string mark_run();

// As much of TRACE as is the same for all processes.
std::filesystem::path common_trace_folder(std::string_view pattern, const Identity& identity);

std::vector<std::filesystem::path> marked_traces(const std::filesystem::path& folder);

// A process that is killed, or exits past libc, cannot record its last peak, or when and how it ended. Its parent can.
void note_sudden_end(const Ended& child, const std::vector<std::filesystem::path>& traces);

}  // namespace hf::cli

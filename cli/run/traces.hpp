// The traces that a run has just left.
#pragma once

#include <filesystem>
#include <vector>

#include "cli/child.hpp"
#include "os/path_template.hpp"

namespace hf::cli {

// Marks those of the programs to come, since other runs and ranks may use the folder too.
void mark_traces();
std::vector<std::filesystem::path> marked_traces(std::string_view pattern, const Identity& identity);

// A process that is killed cannot record its last peak, or when it ended. Its parent can.
void note_sudden_end(const Ended& child, const std::vector<std::filesystem::path>& traces);

}  // namespace hf::cli

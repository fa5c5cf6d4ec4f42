// The traces that a run has just left.
#pragma once

#include <chrono>
#include <filesystem>
#include <vector>

#include "cli/child.hpp"

namespace hf::cli {

// Those of a child and its descendants, in a folder that other runs and ranks may use too.
std::vector<std::filesystem::path> traces_of(const Ended& child, std::string_view folder);

// A process that is killed cannot record its last peak, or when it ended. Its parent can.
void note_sudden_end(const Ended& child, const std::vector<std::filesystem::path>& traces);

}  // namespace hf::cli

// A process does what it is asked at its next malloc, and an idle one makes none. So the command does it instead.
#pragma once

#include <filesystem>

#include "core/trace_process.hpp"

namespace hf::cli {

// A trace with no events. Returns its path.
std::filesystem::path write_empty_trace(const std::filesystem::path& folder, const trace::ProcessSegment& identity);

// Says in its header that an open trace was ended on request.
void mark_detached(const std::filesystem::path& trace);

}  // namespace hf::cli

// The time that --region stands for.
#pragma once

#include "cli/trace/job_data.hpp"

namespace hf::cli {

// From and to, in the job's time. "step#3" is the third with that name, and "step" the one with the highest peak, or
// one that did not end. Adds a note if there were several, and throws a Failure that lists the names if there is none.
std::pair<std::uint64_t, std::uint64_t> find_region(Job& job, const std::string& text);

}  // namespace hf::cli

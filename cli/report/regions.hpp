// Regions in the report.
#pragma once

#include "cli/report/site_list.hpp"
#include "cli/trace/job.hpp"

namespace hf::cli {

// One entry for each name, in the order in which they first began.
Json regions_to_json(const Job& job);

// A table of the `most` with the highest peaks. Nothing without regions.
std::string regions_text(const Json& regions, std::size_t most);

}  // namespace hf::cli

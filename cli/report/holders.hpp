// The job's peak on its highest node: what it was made of, and one list of who held it.
#pragma once

#include "cli/report/site_list.hpp"
#include "cli/statistics/resident_peaks.hpp"

namespace hf::cli {

// One for each node record, and for each process that was alone on its host without one.
std::vector<NodeMemory> measured_nodes(const Job& job);

// Adds `peak_seconds` and `parts` to `resident.job`, and the list `holders`, which has the GPUs' at their own peaks
// too.
void add_holders(const Job& job, Symbols& symbols, Extent extent, Json& document);

// The record behind `resident.job`, or null.
const NodeRecord* highest_node(const Job& job, const Json& document);

}  // namespace hf::cli

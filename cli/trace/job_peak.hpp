// Joining the sampler's record of a node to the traces of its processes.
#pragma once

#include "cli/trace/job_data.hpp"

namespace hf::cli {

void attach_node_record(Job& job, NodeRecord record);

// Null unless it was traced. Of a process that has called exec, the last program.
const Process* traced_process(const Job& job, const NodeRecord& node, std::uint64_t pid);

const SeenProcess* seen_process(const NodeRecord& node, std::uint64_t pid, std::uint64_t start_ticks);

bool is_peak_in_period(const Job& job, const NodeRecord& node);

// Adds what the sampler knows of the process, and what it would like to know.
void add_sampled(const Job& job, const Process& process, Scope& scope);

// Once all events are read: how the unfinished processes ended, by their parents' word.
void settle_endings(Job& job);

}  // namespace hf::cli

// The peaks of a job's nodes, ranks and largest process, which the summary and the reports lead with.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "cli/job/node_record.hpp"
#include "core/launcher.hpp"
#include "core/resident.hpp"

namespace hf::cli {

struct ProcessPeak {
  std::string hostname;
  std::optional<std::uint64_t> rank;
  BatchJob job;
  std::uint64_t start_microseconds = 0, end_microseconds = 0;
  ResidentPeak peak;
};

// What the sampler has measured of one launch on a node.
struct NodeMemory {
  std::string hostname;
  std::optional<std::uint64_t> job_id;
  std::uint64_t start_microseconds = 0, end_microseconds = 0;
  std::uint64_t peak_bytes = 0, private_bytes = 0, shared_bytes = 0, shared_huge_bytes = 0, page_table_bytes = 0;
  std::uint64_t limit_bytes = 0;
  bool has_cgroup_limit = false, is_from_cgroup = false;
};

NodeMemory node_memory_in(const NodeRecord& record);

// As a statistics file has it, without the host and the job.
nlohmann::ordered_json node_memory_to_json(const NodeMemory& node);
NodeMemory node_memory_from_json(const nlohmann::ordered_json& json);

// `peak_bytes` and `huge_bytes_at_peak` of the largest process, the lists `ranks` and `nodes` with the same, and the
// highest node as `job`. A node that was not measured adds up the peaks of processes that were alive at one time.
nlohmann::ordered_json peaks_to_json(std::span<const ProcessPeak> processes, std::span<const NodeMemory> measured);

// Its host, rank, job and peak.
nlohmann::ordered_json process_to_json(const ProcessPeak& process);

ResidentPeak peak_in(const nlohmann::ordered_json& object);

// "216 MiB, 57% of it on huge pages"
std::string peak_text(const ResidentPeak& peak);

// "the cgroup's limit is 2 GiB", of such a node.
std::string limit_text(const nlohmann::ordered_json& node);

// Lines for the nodes that were measured; and the same with the parts of a lone one.
std::string nodes_text(const nlohmann::ordered_json& peaks);
std::string job_peak_text(const nlohmann::ordered_json& peaks);

// Lines for the ranks and the other nodes, where they say more than the largest process does.
std::string ranks_and_nodes_text(const nlohmann::ordered_json& peaks);

}  // namespace hf::cli

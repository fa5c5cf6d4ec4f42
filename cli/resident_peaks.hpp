// The resident peaks of a job's ranks and nodes, which the summary and the reports lead with.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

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

// `peak_bytes` and `huge_bytes_at_peak` of the largest process, and the lists `ranks` and `nodes` with the same. Those
// add up the peaks of processes that were alive at one time.
nlohmann::ordered_json peaks_to_json(std::span<const ProcessPeak> processes);

// Its host, rank, job and peak.
nlohmann::ordered_json process_to_json(const ProcessPeak& process);

ResidentPeak peak_in(const nlohmann::ordered_json& object);

// "216 MiB, 57% of it on huge pages"
std::string peak_text(const ResidentPeak& peak);

// Lines for those lists, where they say more than the largest process does.
std::string ranks_and_nodes_text(const nlohmann::ordered_json& peaks);

}  // namespace hf::cli

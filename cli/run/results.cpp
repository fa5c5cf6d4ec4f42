#include "cli/run/results.hpp"

#include <cstring>
#include <fstream>

#include "cli/common/failure.hpp"
#include "cli/job/process_table.hpp"
#include "cli/statistics/files.hpp"
#include "os/file.hpp"
#include "os/statistics_file.hpp"

namespace hf::cli {
namespace {

template <class Change>
void change_users_file(const std::string& path, Change change) {
  nlohmann::ordered_json statistics;
  try {
    statistics = read_statistics(path);
  } catch (const std::runtime_error&) {
    // The job has moved it, or put something else there.
    return;
  }
  change(statistics);
  const os::File file(path.c_str(), O_WRONLY);
  if (const int error = file.error() != 0 ? file.error() : overwrite(file.descriptor(), statistics.dump(2) + '\n'))
    say("cannot write statistics to {}: {}", printable(path), std::strerror(error));
}

}  // namespace

std::vector<Result> read_results(const std::filesystem::path& folder) {
  std::vector<Result> results;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != ".json") continue;
    const std::string bytes = read_text(entry.path());
    std::string_view text = bytes;
    Result result{entry.path(), std::string(take_until(text, {"\0", 1})),
                  nlohmann::ordered_json::parse(text, nullptr, false)};
    if (result.statistics.is_object()) results.push_back(std::move(result));
  }
  return results;
}

void write_result(const Result& result) {
  std::ofstream(result.file) << result.users_path << '\0' << result.statistics;
}

void sum_into_shared_file(std::span<const Result> results) {
  std::map<std::string, std::vector<const Result*>> by_path;
  for (const Result& result : results) by_path[result.users_path].push_back(&result);
  // Forked children write none.
  if (auto fileless = by_path.extract(""); fileless && by_path.size() == 1)
    std::ranges::copy(fileless.mapped(), std::back_inserter(by_path.begin()->second));
  for (const auto& [path, sharers] : by_path) {
    if (sharers.size() < 2) continue;
    JobStatistics job;
    for (const Result* const result : sharers) job.add_record(result->statistics);
    const nlohmann::ordered_json sum = job.to_json();
    change_users_file(path, [&](nlohmann::ordered_json& statistics) {
      for (const Space space : spaces) statistics[space_names[space]].update(sum[space_names[space]]);
      statistics.update({{"rules", sum["rules"]},
                         {"notes", sum["notes"]},
                         {"process_count", job.processes()},
                         {"resident_peak_bytes", sum["resident"]["peak_bytes"]},
                         {"huge_bytes_at_peak", sum["resident"]["huge_bytes_at_peak"]}});
      if (sum.contains("plugin_rows")) statistics["plugin_rows"] = sum["plugin_rows"];
      if (statistics["huge_bytes_at_peak"].is_null()) statistics.erase("huge_bytes_at_peak");
    });
  }
}

void add_node_memory(nlohmann::ordered_json& statistics, const NodeRecord& node) {
  if (node.peak.bytes != 0) statistics["node_memory"] = node_memory_to_json(node_memory_in(node));
}

void add_node_memory(std::span<Result> results, const NodeRecord& node) {
  const auto largest = std::ranges::max_element(results, {}, [](const Result& result) {
    return std::pair(!result.users_path.empty(), result.statistics.value("resident_peak_bytes", 0UL));
  });
  if (largest == results.end() || node.peak.bytes == 0) return;
  add_node_memory(largest->statistics, node);
  if (!largest->users_path.empty())
    change_users_file(largest->users_path,
                      [&](nlohmann::ordered_json& statistics) { add_node_memory(statistics, node); });
}

}  // namespace hf::cli

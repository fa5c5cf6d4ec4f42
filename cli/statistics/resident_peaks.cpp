#include "cli/statistics/resident_peaks.hpp"

#include <map>
#include <tuple>

#include "cli/common/failure.hpp"

namespace hf::cli {
namespace {

using Members = std::vector<const ProcessPeak*>;

nlohmann::ordered_json or_null(std::optional<std::uint64_t> number) {
  return number ? nlohmann::ordered_json(*number) : nullptr;
}

nlohmann::ordered_json peak_to_json(const ResidentPeak& peak) {
  return {{"peak_bytes", peak.bytes}, {"huge_bytes_at_peak", or_null(peak.huge_bytes)}};
}

ResidentPeak highest_sum(const Members& members) {
  std::vector<std::tuple<std::uint64_t, bool, const ResidentPeak*>> changes;
  for (const ProcessPeak* const member : members) {
    changes.emplace_back(member->start_microseconds, true, &member->peak);
    changes.emplace_back(std::max(member->end_microseconds, member->start_microseconds + 1), false, &member->peak);
  }
  std::ranges::sort(changes);
  ResidentPeak highest;
  std::uint64_t bytes = 0, huge_bytes = 0, unmeasured_bytes = 0;
  for (const auto& [time, begins, peak] : changes) {
    const std::uint64_t sign = begins ? 1 : UINT64_MAX;
    bytes += sign * peak->bytes;
    huge_bytes += sign * peak->huge_bytes.value_or(0);
    unmeasured_bytes += sign * (peak->huge_bytes ? 0 : peak->bytes);
    if (begins && bytes > highest.bytes)
      highest = {bytes, unmeasured_bytes <= bytes / 16 ? std::optional(huge_bytes) : std::nullopt};
  }
  return highest;
}

nlohmann::ordered_json group_to_json(const Members& members, bool is_rank, const ResidentPeak& peak) {
  const ProcessPeak& any = *members.front();
  nlohmann::ordered_json json = {{"hostname", any.hostname}};
  if (is_rank) json["rank"] = *any.rank;
  for (const BatchField& field : batch_fields) {
    const auto id = any.job.*field.member;
    if (id && (is_rank || field.member != &BatchJob::step)) json[std::string(field.key)] = *id;
  }
  json.update(peak_to_json(peak));
  return json;
}

// With the same share of huge pages.
ResidentPeak scaled_to(const ResidentPeak& peak, std::uint64_t bytes) {
  if (!peak.huge_bytes || peak.bytes == 0) return {bytes};
  return {bytes, static_cast<std::uint64_t>(__uint128_t{*peak.huge_bytes} * bytes / peak.bytes)};
}

nlohmann::ordered_json node_to_json(const Members& members, std::span<const NodeMemory> measured) {
  const NodeMemory* highest = nullptr;
  Members unmeasured = members;
  for (const NodeMemory& node : measured) {
    if (node.hostname != members[0]->hostname || node.job_id != members[0]->job.job) continue;
    if (highest == nullptr || node.peak_bytes > highest->peak_bytes) highest = &node;
    // The first look comes a moment after the start.
    std::erase_if(unmeasured, [&](const ProcessPeak* process) {
      return process->end_microseconds + 1'000'000 >= node.start_microseconds &&
             process->start_microseconds <= node.end_microseconds + 1'000'000;
    });
  }
  const ResidentPeak sum = highest_sum(members);
  const bool is_measured = highest != nullptr && highest->peak_bytes >= highest_sum(unmeasured).bytes;
  nlohmann::ordered_json json = group_to_json(members, false, is_measured ? scaled_to(sum, highest->peak_bytes) : sum);
  json["is_measured"] = is_measured;
  if (!is_measured) return json;
  json.update(node_memory_to_json(*highest));
  for (const char* const key : {"start_unix_microseconds", "end_unix_microseconds"}) json.erase(key);
  return json;
}

nlohmann::ordered_json nodes_that(const nlohmann::ordered_json& peaks, bool are_measured) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  std::copy_if(peaks["nodes"].begin(), peaks["nodes"].end(), std::back_inserter(list),
               [&](const auto& node) { return node["is_measured"] == are_measured; });
  return list;
}

// A long list keeps its highest, and its lowest.
std::string list_text(nlohmann::ordered_json list, std::string_view kind, std::string_view start = "    ",
                      std::string_view end = "") {
  constexpr std::size_t max_whole = 16, highest_kept = 4;
  const auto varies = [&](const char* key) {
    return std::ranges::any_of(list, [&](const auto& each) { return each.value(key, -1L) != list[0].value(key, -1L); });
  };
  const bool names_jobs = varies("job_id"), names_steps = varies("step_id"), is_cut = list.size() > max_whole;
  if (is_cut) {
    std::stable_sort(list.begin(), list.end(),
                     [](const auto& a, const auto& b) { return a["peak_bytes"] > b["peak_bytes"]; });
  }
  std::string text;
  for (std::size_t i = 0; i < list.size(); ++i) {
    const auto& each = list[i];
    if (is_cut && i == highest_kept)
      text += fmt::format("    {} more {}s, down to\n", grouped(list.size() - highest_kept - 1), kind);
    if (is_cut && i >= highest_kept && i + 1 != list.size()) continue;
    text += fmt::format("{}{} {}", start, kind,
                        each.contains("rank") ? each["rank"].dump() : printable(each["hostname"].get<std::string>()));
    if (names_steps && each.contains("step_id")) text += " of step " + each["step_id"].dump();
    if (names_jobs && each.contains("job_id")) {
      text +=
          each.contains("array_task_id") ? ", task " + each["array_task_id"].dump() : ", job " + each["job_id"].dump();
    }
    text += fmt::format(": {}{}\n", peak_text(peak_in(each)), end);
  }
  return text;
}

}  // namespace

NodeMemory node_memory_in(const NodeRecord& record) {
  const JobMoment& peak = record.peak;
  NodeMemory node{record.hostname,
                  {},
                  peak.microseconds,
                  peak.microseconds,
                  peak.bytes,
                  peak.private_bytes,
                  peak.shared_bytes,
                  peak.shared_huge_bytes,
                  peak.page_table_bytes,
                  record.limit_bytes,
                  record.has_cgroup_limit,
                  peak.is_from_cgroup};
  for (const SeenProcess& process : record.processes) {
    node.start_microseconds = std::min(node.start_microseconds, process.start_microseconds);
    node.end_microseconds = std::max(node.end_microseconds, process.last_microseconds);
  }
  return node;
}

nlohmann::ordered_json node_memory_to_json(const NodeMemory& node) {
  return {{"peak_bytes", node.peak_bytes},
          {"private_bytes", node.private_bytes},
          {"shared_bytes", node.shared_bytes},
          {"shared_huge_bytes", node.shared_huge_bytes},
          {"page_table_bytes", node.page_table_bytes},
          {"is_from_cgroup", node.is_from_cgroup},
          {"limit_bytes", node.limit_bytes},
          {"has_cgroup_limit", node.has_cgroup_limit},
          {"start_unix_microseconds", node.start_microseconds},
          {"end_unix_microseconds", node.end_microseconds}};
}

NodeMemory node_memory_from_json(const nlohmann::ordered_json& json) {
  const auto count = [&](const char* key) { return json.value(key, std::uint64_t{0}); };
  return {{},
          {},
          count("start_unix_microseconds"),
          count("end_unix_microseconds"),
          count("peak_bytes"),
          count("private_bytes"),
          count("shared_bytes"),
          count("shared_huge_bytes"),
          count("page_table_bytes"),
          count("limit_bytes"),
          json.value("has_cgroup_limit", false),
          json.value("is_from_cgroup", false)};
}

nlohmann::ordered_json peaks_to_json(std::span<const ProcessPeak> processes, std::span<const NodeMemory> measured) {
  using Id = std::optional<std::uint64_t>;
  std::map<std::tuple<Id, Id, Id, std::string>, Members> ranks;
  std::map<std::pair<Id, std::string>, Members> nodes;
  ResidentPeak largest;
  for (const ProcessPeak& process : processes) {
    if (process.peak.bytes == 0) continue;
    if (process.peak.bytes > largest.bytes) largest = process.peak;
    if (process.rank) ranks[{process.job.job, process.job.step, process.rank, process.hostname}].push_back(&process);
    nodes[{process.job.job, process.hostname}].push_back(&process);
  }
  nlohmann::ordered_json json = peak_to_json(largest);
  json["ranks"] = json["nodes"] = nlohmann::ordered_json::array();
  std::map<std::pair<Id, std::string>, std::uint64_t> node_bytes;
  for (const auto& [key, members] : nodes) {
    const nlohmann::ordered_json node = node_to_json(members, measured);
    if (node_bytes.empty() || node["peak_bytes"] > json["job"]["peak_bytes"]) json["job"] = node;
    node_bytes[key] = node["peak_bytes"];
    json["nodes"].push_back(node);
  }
  // The sum counts shared pages in each process, so the node's figure may be the better bound.
  for (const auto& [key, members] : ranks) {
    const ResidentPeak sum = highest_sum(members);
    std::uint64_t most = node_bytes[{members[0]->job.job, members[0]->hostname}];
    for (const ProcessPeak* const member : members) most = std::max(most, member->peak.bytes);
    json["ranks"].push_back(group_to_json(members, true, scaled_to(sum, std::min(sum.bytes, most))));
  }
  return json;
}

nlohmann::ordered_json process_to_json(const ProcessPeak& process) {
  nlohmann::ordered_json json = {{"hostname", process.hostname}, {"rank", or_null(process.rank)}};
  for (const BatchField& field : batch_fields) json[std::string(field.key)] = or_null(process.job.*field.member);
  json.update({{"peak_resident_bytes", process.peak.bytes}, {"huge_bytes_at_peak", or_null(process.peak.huge_bytes)}});
  return json;
}

ResidentPeak peak_in(const nlohmann::ordered_json& object) {
  const auto& huge = object["huge_bytes_at_peak"];
  return {object["peak_bytes"], huge.is_null() ? std::nullopt : std::optional(huge.get<std::uint64_t>())};
}

std::string peak_text(const ResidentPeak& peak) {
  Text<64> text;
  write_peak(peak, text);
  return std::string(text.view());
}

std::string limit_text(const nlohmann::ordered_json& node) {
  return fmt::format("the {} {}", node["has_cgroup_limit"] ? "cgroup's limit is" : "machine has",
                     bytes_text(node["limit_bytes"]));
}

std::string nodes_text(const nlohmann::ordered_json& peaks) {
  return list_text(nodes_that(peaks, true), "node", "  job peak on ");
}

std::string job_peak_text(const nlohmann::ordered_json& peaks) {
  const nlohmann::ordered_json nodes = nodes_that(peaks, true);
  std::string text = nodes_text(peaks);
  if (nodes.size() != 1) return text;
  const auto& node = nodes[0];
  const std::uint64_t shared = node["shared_bytes"], huge = node["shared_huge_bytes"];
  return text + fmt::format("    {} private, {} shared{}, {} of page tables{}\n", bytes_text(node["private_bytes"]),
                            bytes_text(shared), shared < MiB ? "" : fmt::format(" ({}% huge)", percent(huge, shared)),
                            bytes_text(node["page_table_bytes"]),
                            node["has_cgroup_limit"] ? "; " + limit_text(node) : "");
}

std::string ranks_and_nodes_text(const nlohmann::ordered_json& peaks) {
  const nlohmann::ordered_json &ranks = peaks["ranks"], nodes = nodes_that(peaks, false);
  const std::uint64_t largest = peaks["peak_bytes"];
  const bool has_ranks = ranks.size() > 1;
  const bool shows_nodes =
      has_ranks || peaks["nodes"].size() > 1 || (!nodes.empty() && nodes[0]["peak_bytes"] > largest + largest / 10);
  return (has_ranks ? list_text(ranks, "rank") : "") +
         (shows_nodes ? list_text(nodes, "node", "    ", "; at most, as shared pages count in each process") : "");
}

}  // namespace hf::cli

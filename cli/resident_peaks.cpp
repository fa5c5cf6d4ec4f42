#include "cli/resident_peaks.hpp"

#include <map>
#include <tuple>

#include "cli/failure.hpp"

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

nlohmann::ordered_json group_to_json(const Members& members, bool is_rank) {
  const ProcessPeak& any = *members.front();
  nlohmann::ordered_json json = {{"hostname", any.hostname}};
  if (is_rank) json["rank"] = *any.rank;
  for (const BatchField& field : batch_fields) {
    const auto id = any.job.*field.member;
    if (id && (is_rank || field.member != &BatchJob::step)) json[std::string(field.key)] = *id;
  }
  json.update(peak_to_json(highest_sum(members)));
  return json;
}

// A long list keeps its highest, and its lowest.
std::string list_text(nlohmann::ordered_json list, std::string_view kind) {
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
    text += fmt::format("    {} {}", kind,
                        each.contains("rank") ? each["rank"].dump() : printable(each["hostname"].get<std::string>()));
    if (names_steps && each.contains("step_id")) text += " of step " + each["step_id"].dump();
    if (names_jobs && each.contains("job_id")) {
      text +=
          each.contains("array_task_id") ? ", task " + each["array_task_id"].dump() : ", job " + each["job_id"].dump();
    }
    text += fmt::format(": {}\n", peak_text(peak_in(each)));
  }
  return text;
}

}  // namespace

nlohmann::ordered_json peaks_to_json(std::span<const ProcessPeak> processes) {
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
  for (const auto& [key, members] : ranks) json["ranks"].push_back(group_to_json(members, true));
  for (const auto& [key, members] : nodes) json["nodes"].push_back(group_to_json(members, false));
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

std::string ranks_and_nodes_text(const nlohmann::ordered_json& peaks) {
  const auto &ranks = peaks["ranks"], &nodes = peaks["nodes"];
  const std::uint64_t largest = peaks["peak_bytes"];
  const bool has_ranks = ranks.size() > 1;
  const bool shows_nodes =
      has_ranks || nodes.size() > 1 || (!nodes.empty() && nodes[0]["peak_bytes"] > largest + largest / 10);
  return (has_ranks ? list_text(ranks, "rank") : "") + (shows_nodes ? list_text(nodes, "node") : "");
}

}  // namespace hf::cli

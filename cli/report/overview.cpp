// The report on one screen.
#include "cli/common/failure.hpp"
#include "cli/common/table.hpp"
#include "cli/report/opening.hpp"
#include "cli/report/regions.hpp"
#include "cli/report/text.hpp"
#include "cli/statistics/resident_peaks.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t max_growing = 3, max_shortage_holders = 3, max_regions = 8;

// A figure that sampling leaves wide open says nothing.
bool is_known(const Json& object, const char* key) {
  return 3 * object["uncertainty"].value(key, 0.0) < 2 * object[key].get<double>();
}

bool is_users(const Json& site) {
  return std::ranges::none_of(site["frames"], [](const Json& frame) { return frame.contains("interpreter"); });
}

std::string parts_text(const Json& parts, std::initializer_list<std::pair<std::string_view, std::string_view>> labels) {
  Row texts;
  for (const auto& [key, label] : labels) {
    if (parts[key] >= 512 * KiB) texts.push_back(fmt::format("{} {}", bytes_text(parts[key]), label));
  }
  return texts.empty() ? "" : fmt::format("    {}\n", fmt::join(texts, ", "));
}

std::string gpu_peaks_text(const Json& gpus) {
  std::string text;
  for (const Json& gpu : gpus) {
    const std::uint64_t cache = gpu["parts"]["cache"];
    text += fmt::format("  GPU {} peak: {} at {:.3f} s\n", gpu["device"].dump(),
                        bytes_text(gpu["peak_bytes"].get<std::uint64_t>() + cache), gpu["seconds"].get<double>());
    if (gpu["tensor_peak_bytes"] == 0 && cache == 0) continue;
    text += parts_text(gpu["parts"], {{"tensors", "in live tensors"},
                                      {"idle_reserve", "in PyTorch's idle reserve"},
                                      {"other", "in other allocations"},
                                      {"cache", "in hugefirst's cache"}});
  }
  return text;
}

std::string largest_process_text(const Json& document) {
  const Json &resident = document["resident"], &processes = document["processes"];
  if (resident["peak_bytes"] == 0) return "";
  return fmt::format("  resident peak: {}{}\n{}", peak_text(peak_in(resident)),
                     processes.size() > 1
                         ? ", in " + printable(process_name(processes[resident["peak_process"].get<std::size_t>()]))
                         : "",
                     ranks_and_nodes_text(resident));
}

std::string growth_text(const Json& document) {
  std::multimap<double, std::string, std::greater<>> sites;
  for (const Space space : traced_spaces) {
    for (const Json& site : document[traced_names[space]]["sites"]["growing"]) {
      if (!is_known(site, "growth_bytes") || !is_users(site)) continue;
      sites.emplace(site["bytes_per_second"],
                    printable_line(site_text(site["frames"])) + (space == Space::device ? ", on a GPU" : ""));
    }
  }
  std::string text = sites.empty() ? "" : "\nWhat keeps growing\n";
  for (std::size_t count = 0; const auto& [rate, site] : sites) {
    if (count++ < max_growing) text += fmt::format("  {:>14}  {}\n", rate_text(document, rate), site);
  }
  return text;
}

// "Never freed: 40 MiB; 38 MiB of it from load (a.c:3)"
std::string figure_line(std::string_view title, const Json& space, const char* list, const char* key) {
  std::string text = fmt::format("{}: {}{}", title, bytes_text(space[key]), margin_text(space, key));
  const Json& sites = space["sites"][list];
  if (!sites.empty() && is_known(sites[0], key) && is_users(sites[0]))
    text += fmt::format("; {} of it from {}", bytes_text(sites[0][key]), printable_line(site_text(sites[0]["frames"])));
  return text + '\n';
}

std::string findings_text(const Json& document) {
  std::string text;
  const Json& host = document["host"];
  // Blocks that are never touched make no resident peak.
  const double requested = document["resident"].value("job", Json::object()).value("requested_bytes", 0.0);
  if (host["peak_bytes"] > 1.25 * requested && is_known(host, "peak_bytes"))
    text += figure_line("Most in malloc blocks at one time", host, "peak", "peak_bytes");
  for (const Space space : spaces) {
    const Json& json = document[space_names[space]];
    if (json["leaked_bytes"] > json["peak_bytes"].get<double>() / 50 && is_known(json, "leaked_bytes"))
      text += figure_line(fmt::format("Never freed, {}", space_names[space]), json, "leaked", "leaked_bytes");
    for (const char* const key : {"fallbacks", "failures"}) {
      const Json& sites = json["sites"][key];
      if (sites.empty() || (key == std::string_view("failures") && !document["out_of_memory"].empty())) continue;
      text +=
          fmt::format("{}, {}: {}; the most from {}\n", key == std::string_view("failures") ? "Failed" : "Fell back",
                      space_names[space], grouped(json[key]), printable_line(site_text(sites[0]["frames"])));
    }
  }
  for (const Json& advice : document["advice"])
    text += fmt::format("Advice: try {}. {}\n", printable(advice["setting"].get<std::string>()),
                        advice["finding"].get<std::string>());
  for (const Json& each : document["notes"]) {
    const std::string note = each;
    if (!note.starts_with(sampling_note_start)) text += fmt::format("Note: {}\n", printable_line(note));
  }
  return text.empty() ? "" : '\n' + text;
}

}  // namespace

std::string opening_text(const Json& document) {
  const Json& processes = document["processes"];
  const std::size_t count = processes.size() + document["other_processes"].size();
  const bool is_running =
      std::ranges::any_of(processes, [](const Json& process) { return process["is_running"].get<bool>(); });
  std::string text = fmt::format(
      "{}: {}{:.2f} s, {} events\n", count == 1 ? printable(process_name(processes[0])) : grouped(count) + " processes",
      is_running ? "running for " : "", document["seconds"].get<double>(), grouped(document["events"]));
  if (document.contains("diff")) return text;
  for (const Json& sentence : document["opening"]) text += printable_line(sentence.get<std::string>()) + '\n';
  return text;
}

std::string holders_text(const Json& document) {
  const Json node = document["resident"].value("job", Json::object());
  std::string text = "\n";
  if (node.value("is_measured", false)) {
    text += nodes_text(document["resident"]);
    text += parts_text(node["parts"], {{"own", "private"},
                                       {"copied", "copied after fork"},
                                       {"shared", "shared"},
                                       {"page_tables", "of page tables"},
                                       {"other", "of other kinds"},
                                       {"files", "of mapped files on top"}});
  }
  text += largest_process_text(document) + gpu_peaks_text(document["device"]["gpus"]);
  std::vector<std::array<std::string, 3>> rows;
  std::size_t width = 0;
  for (const Json& holder : document["holders"]) {
    if (!is_known(holder, "bytes") || holder["bytes"] < document["holders"][0]["bytes"].get<double>() / 200) continue;
    rows.push_back({bytes_text(holder["bytes"]) + margin_text(holder, "bytes"), kind_text(holder),
                    printable_line(place_text(holder))});
    width = std::max(width, rows.back()[1].size());
  }
  if (rows.empty()) return text;
  const bool is_one_of_many = node.value("holders_process", Json()).is_number() && document["processes"].size() > 1;
  text += fmt::format(
      "\nLargest holders{}{}\n", node.empty() ? "" : fmt::format(", at {:.3f} s", node["peak_seconds"].get<double>()),
      is_one_of_many
          ? ", in " + printable(process_name(document["processes"][node["holders_process"].get<std::size_t>()]))
          : "");
  for (const auto& [bytes, kind, place] : rows) {
    text += fmt::format("  {:>14}  {:<{}}  {}", bytes, kind, width, place);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  const double requested = node.value("requested_bytes", 0.0),
               own = node.empty() ? 0 : node["parts"]["own"].get<double>();
  if (requested > 1.1 * own + 4 * MiB)
    text += fmt::format("  {} of these was allocated, and not resident.\n", bytes_text(whole(requested - own)));
  if (own > 1.25 * requested + 16 * MiB)
    text += fmt::format("  {} has no line: it was kept by an allocator, static, on stacks or older than the trace.\n",
                        bytes_text(whole(own - requested)));
  return text;
}

std::string overview_text(const Json& document) {
  std::string text = opening_text(document) + holders_text(document);
  if (!document["out_of_memory"].empty()) {
    Json shortage = document["out_of_memory"][0];
    Json& holders = shortage["holders"];
    holders.erase(holders.begin() + static_cast<std::ptrdiff_t>(std::min(holders.size(), max_shortage_holders)),
                  holders.end());
    text += shortage_text(shortage, document["processes"]);
  }
  return text + regions_text(document["regions"], max_regions) + growth_text(document) + findings_text(document);
}

}  // namespace hf::cli

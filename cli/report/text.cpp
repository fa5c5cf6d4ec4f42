#include "cli/report/text.hpp"

#include "cli/common/failure.hpp"
#include "cli/common/table.hpp"
#include "cli/report/gpus.hpp"
#include "cli/report/opening.hpp"
#include "cli/report/regions.hpp"
#include "cli/statistics/resident_peaks.hpp"

namespace hf::cli {
namespace {

std::string safe(const Json& text) { return printable(text.get<std::string>()); }

std::string safe_name(const Json& process) { return printable(process_name(process)); }

std::string figure_text(Figure figure, std::uint64_t value) {
  return key_of(figure).is_bytes() ? bytes_text(value) : grouped(value);
}

std::string figure_in(const Json& object, Figure figure) {
  return figure_text(figure, object[key_of(figure).name]) + margin_text(object, key_of(figure).name);
}

std::string change_text(Figure figure, std::uint64_t before, std::uint64_t after) {
  if (before == after) return "same";
  return (after > before ? "+" : "-") + figure_text(figure, std::max(before, after) - std::min(before, after));
}

bool is_used(const Json& space) {
  return space["allocations"] != 0 || space["failures"] != 0 || space["fallbacks"] != 0;
}

// The labels stand to the left of the first frames.
// The user's line of Python comes before the library's call.
std::string stack_text(Json frames, const Row& labels) {
  const bool has_call = frames.size() > 1 && !script_role(frames[1]).empty() &&
                        script_role(frames[1]) != script_role(frames[0]) && script_role(frames[0]) != "user";
  if (has_call) std::swap(frames[0], frames[1]);
  std::string text;
  for (std::size_t i = 0; i < std::max(frames.size(), labels.size()); ++i) {
    text += fmt::format("  {:>18}", i < labels.size() ? labels[i] : "");
    if (i < frames.size()) {
      const Json& frame = frames[i];
      text += (has_call && i == 1 ? "    in " : "  ") + safe(frame["function"]);
      if (!script_role(frame).empty()) {
        // Its name has the file and the line.
        if (frame.contains("source")) text += ": " + printable(cut_short(frame["source"].get<std::string>()));
      } else if (frame["line"] != 0) {
        text +=
            fmt::format("  {}:{}", printable(base_name(frame["file"].get<std::string>())), frame["line"].get<int>());
      } else if (!frame.value("module", "").empty() &&
                 !frame["function"].get<std::string>().starts_with(frame["module"].get<std::string>() + '+')) {
        text += "  " + safe(frame["module"]);
      }
      if (frame["inlined"]) text += " (inlined)";
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string sites_text(const Json& sites, Figure figure, Figure second_figure) {
  Row stacks;
  for (const Json& site : sites) {
    Row labels = {figure_in(site, figure)};
    const std::string second = figure_in(site, second_figure);
    if (second_figure != figure) {
      labels.push_back(key_of(second_figure).is_bytes() ? second + " in all"
                                                        : second + (second == "1" ? " block" : " blocks"));
    }
    stacks.push_back(stack_text(site["frames"], labels));
  }
  return fmt::format("{}", fmt::join(stacks, "\n"));
}

std::string resident_text(const Json& document) {
  const Json &resident = document["resident"], &processes = document["processes"];
  const std::uint64_t peak = resident["peak_bytes"];
  if (peak == 0) return "";
  std::vector<Row> rows;
  for (const ResidentPart& part : parts_of({}, 0)) {
    const std::uint64_t bytes = resident["parts"][part.name];
    if (bytes == 0) continue;
    rows.push_back({std::string(part.label), bytes_text(bytes),
                    fmt::format("{:.0f}%", 100 * static_cast<double>(bytes) / static_cast<double>(peak))});
  }
  const Json& process = processes[resident["peak_process"].get<std::size_t>()];
  const auto huge_bytes = peak_in(resident).huge_bytes;
  return fmt::format("\nResident peak: {} at {:.3f} s{}{}\n{}", bytes_text(peak),
                     resident["peak_seconds"].get<double>(), processes.size() > 1 ? ", in " + safe_name(process) : "",
                     huge_bytes ? fmt::format(", {}% of it on huge pages", percent(*huge_bytes, peak)) : "",
                     table_text(rows));
}

std::string totals_text(const Json& document) {
  std::vector<Row> rows(1, Row{""});
  for (const Space space : traced_spaces) {
    if (space == Space::host || is_used(document[traced_names[space]])) rows[0].emplace_back(traced_names[space]);
  }
  for (const Figure figure :
       {Figure::allocations, Figure::allocated_bytes, Figure::peak_bytes, Figure::leaked_bytes, Figure::short_lived,
        Figure::huge_allocations, Figure::fallbacks, Figure::failures, Figure::cache_hits}) {
    Row row = {std::string(key_of(figure).label)};
    for (std::size_t i = 1; i < rows[0].size(); ++i) row.push_back(figure_in(document[rows[0][i]], figure));
    rows.push_back(row);
  }
  const Json& host = document["host"];
  if (host["measured_bytes"] != 0) {
    const double share = host["measured_huge_bytes"].get<double>() / host["measured_bytes"].get<double>();
    rows.push_back({"measured huge share", fmt::format("{:.0f}%", std::floor(100 * share))});
  }
  if (host["settled_locked_bytes"] != 0) rows.push_back({"settled, locked", bytes_text(host["settled_locked_bytes"])});
  if (host["settled_pinned_bytes"] != 0) rows.push_back({"settled, pinned", bytes_text(host["settled_pinned_bytes"])});
  for (const Json& gpu : document["device"]["gpus"]) {
    if (document["device"]["gpus"].size() > 1)
      rows.push_back({"peak on GPU " + gpu["device"].dump(), "", bytes_text(gpu["peak_bytes"])});
  }
  return table_text(rows);
}

std::string processes_text(const Json& processes) {
  std::vector<Row> rows = {{"program", "node", "ending", "rank", "pid", "seconds", "resident", "host peak",
                            "device peak", "pinned peak", "mapped peak", "never freed", "failures"}};
  for (const Json& process : processes) {
    Row row = {safe(process["program"]),
               safe(process["hostname"]),
               process["is_running"] ? "running" : process.value("signal", process["ending"].get<std::string>()),
               process["rank"].is_null() ? "" : process["rank"].dump(),
               process["pid"].dump(),
               fmt::format("{:.2f}", process["seconds"].get<double>()),
               bytes_text(process["peak_resident_bytes"])};
    std::uint64_t leaked = 0, failures = 0;
    for (const Space space : traced_spaces) {
      const Json& figures = process[traced_names[space]];
      row.push_back(figure_in(figures, Figure::peak_bytes));
      if (space != mapped_space) leaked += figures["leaked_bytes"].get<std::uint64_t>();
      failures += figures["failures"].get<std::uint64_t>();
    }
    row.insert(row.end(), {bytes_text(leaked), grouped(failures)});
    rows.push_back(row);
  }
  return table_text(rows, 3);
}

std::string space_text(const Json& document, std::string_view name, std::span<const Question> asked) {
  const Json& space = document[name];
  std::string text;
  for (const Question& question : asked) {
    if (space["sites"][question.name].empty()) continue;
    text += fmt::format("\n{}, {}: {}", question.title, name, figure_in(space, question.figure));
    if (question.figure == Figure::peak_bytes) {
      text += fmt::format(" at {:.3f} s", space["peak_seconds"].get<double>());
      if (const std::uint64_t shared = space.value("peak_shared_bytes", std::uint64_t{0}))
        text += fmt::format(", {} of it shared", bytes_text(shared));
      const Json& processes = document["processes"];
      if (processes.size() > 1) text += ", in " + safe_name(processes[space["peak_process"].get<std::size_t>()]);
    }
    text += '\n' + sites_text(space["sites"][question.name], question.figure, question.second_figure);
  }
  return text;
}

// For a GPU whose peak is more than the program's own blocks.
std::string gpu_text(const Json& gpu, const Json& processes) {
  std::vector<Row> rows;
  for (const GpuPart& part : gpu_parts) {
    if (gpu["parts"][part.name] != 0) rows.push_back({std::string(part.label), bytes_text(gpu["parts"][part.name])});
  }
  std::string text =
      fmt::format("\nWho held the peak, GPU {}: {} at {:.3f} s{}\n{}\n{}", gpu["device"].dump(),
                  bytes_text(gpu["peak_bytes"].get<std::uint64_t>() + gpu["parts"]["cache"].get<std::uint64_t>()),
                  gpu["seconds"].get<double>(),
                  processes.size() > 1 ? ", in " + safe_name(processes[gpu["peak_process"].get<std::size_t>()]) : "",
                  table_text(rows), sites_text(gpu["holders"], Figure::peak_bytes, Figure::peak_blocks));
  if (gpu["tensor_peak_bytes"] == gpu["parts"]["tensors"]) return text;
  const Json& moment = gpu["at_tensor_peak"];
  return text + fmt::format("\nThe most in tensors, GPU {}: {} at {:.3f} s\n{}", gpu["device"].dump(),
                            bytes_text(gpu["tensor_peak_bytes"]), moment["seconds"].get<double>(),
                            sites_text(moment["holders"], Figure::peak_bytes, Figure::peak_blocks));
}

std::string growing_text(const Json& document, std::string_view name) {
  Row stacks;
  for (const Json& site : document[name]["sites"]["growing"]) {
    stacks.push_back(
        stack_text(site["frames"], {rate_text(document, site["bytes_per_second"]),
                                    "+" + bytes_text(site["growth_bytes"]) + margin_text(site, "growth_bytes")}));
  }
  if (stacks.empty()) return "";
  return fmt::format("\nWhat keeps growing, {}: in the last {:.3f} s\n{}", name,
                     (document["to_seconds"].get<double>() - document["from_seconds"].get<double>()) / 2,
                     fmt::join(stacks, "\n"));
}

std::string advice_text(const Json& advice) {
  const Figure figure = std::ranges::find(figure_keys, advice["figure"].get<std::string>(), &FigureKey::name)->figure;
  return fmt::format("\nAdvice: try {}\n  {}\n{}", safe(advice["setting"]), advice["finding"].get<std::string>(),
                     sites_text(Json::array({advice["sites"][0]}), figure, figure));
}

std::string comparison_text(const Json& comparison) {
  std::vector<Row> rows = {{"", "before", "after", "change"}};
  for (const auto& [key, label] : {std::pair("job", "job peak"), {"resident", "resident peak"}}) {
    const std::uint64_t before = comparison[key]["before"]["peak_bytes"],
                        after = comparison[key]["after"]["peak_bytes"];
    if (before != 0 && after != 0)
      rows.push_back({label, bytes_text(before), bytes_text(after), change_text(Figure::peak_bytes, before, after)});
  }
  std::string sites;
  for (const Space space : traced_spaces) {
    const Json& json = comparison[traced_names[space]];
    if (!is_used(json["before"]) && !is_used(json["after"])) continue;
    for (const Question& question : questions) {
      const FigureKey& key = key_of(question.figure);
      rows.push_back({fmt::format("{} {}", traced_names[space], key.label), figure_in(json["before"], key.figure),
                      figure_in(json["after"], key.figure),
                      change_text(key.figure, json["before"][key.name], json["after"][key.name])});
      Row stacks;
      for (const Json& site : json["sites"][question.name]) {
        stacks.push_back(stack_text(site["frames"], {change_text(key.figure, site["before"], site["after"]),
                                                     "to " + figure_text(key.figure, site["after"])}));
      }
      if (!stacks.empty()) sites += fmt::format("\nLargest changes in {}\n{}", rows.back()[0], fmt::join(stacks, "\n"));
    }
  }
  return table_text(rows) + sites;
}

}  // namespace

std::string margin_text(const Json& object, std::string_view key) {
  const std::uint64_t value = object[key], margin = object["uncertainty"].value(std::string(key), std::uint64_t{0});
  if (value == 0 || margin < std::max<std::uint64_t>(value / 100, 1)) return "";
  return fmt::format(" +-{}%", std::min<std::uint64_t>((100 * margin + value / 2) / value, 100));
}

// In the first unit of time that gives it a mebibyte, but none that is far longer than the time that it was seen for.
std::string rate_text(const Json& document, double bytes_per_second) {
  constexpr std::array<std::pair<const char*, double>, 4> units = {
      {{"s", 1}, {"min", 60}, {"h", 3600}, {"day", 86400}}};
  const double period = document["to_seconds"].get<double>() - document["from_seconds"].get<double>();
  std::size_t i = 0;
  while (i + 1 < units.size() && bytes_per_second * units[i].second < MiB && units[i + 1].second <= 4 * period) ++i;
  return fmt::format("+{}/{}", bytes_text(whole(bytes_per_second * units[i].second)), units[i].first);
}

std::string shortage_text(const Json& shortage, const Json& processes) {
  const std::string place =
      shortage["space"] == "device" ? "GPU " + shortage["device"].dump() : safe(shortage["space"]);
  return fmt::format("\nOut of {} memory at {:.3f} s, in {}. The request{}:\n{}\n  {}{}\n  {} was held then{}\n{}",
                     place, shortage["seconds"].get<double>(),
                     safe_name(processes[shortage["process"].get<std::size_t>()]),
                     shortage["policy"].is_null() ? "" : ", under " + safe(shortage["policy"]),
                     stack_text(shortage["frames"], {bytes_text(shortage["size"])}), safe(shortage["cause"]),
                     shortage["setting"].is_null() ? "" : " Try " + safe(shortage["setting"]),
                     bytes_text(shortage["held_bytes"]), shortage["holders"].empty() ? "." : ":",
                     sites_text(shortage["holders"], Figure::peak_bytes, Figure::peak_blocks));
}

std::string full_text(const Json& document) {
  const Json& processes = document["processes"];
  std::string text = opening_text(document);
  if (!document.contains("diff"))
    text += holders_text(document) + resident_text(document) + (document["notes"].empty() ? "" : "\n");
  for (const Json& note : document["notes"]) text += fmt::format("Note: {}\n", printable_line(note.get<std::string>()));
  if (document.contains("diff")) return text + '\n' + comparison_text(document["diff"]);
  text += regions_text(document["regions"], SIZE_MAX) + '\n' + totals_text(document);
  if (processes.size() > 1) text += '\n' + processes_text(processes);
  for (const Json& shortage : document["out_of_memory"]) text += shortage_text(shortage, processes);
  for (const Space space : traced_spaces) {
    const std::string_view name = traced_names[space];
    const Json& gpus = document["device"]["gpus"];
    if (space == Space::device && std::any_of(gpus.begin(), gpus.end(), [](const Json& gpu) {
          return gpu["tensor_peak_bytes"] != 0 || gpu["parts"]["cache"] != 0;
        })) {
      for (const Json& gpu : gpus) text += gpu_text(gpu, processes);
    } else {
      text += space_text(document, name, std::span(questions).first(1));
    }
    text += growing_text(document, name);
    if (document["from_seconds"] > 0) text += space_text(document, name, {&net_growth, 1});
    text += space_text(document, name, std::span(questions).subspan(1));
  }
  for (const Json& advice : document["advice"]) text += advice_text(advice);
  return text;
}

}  // namespace hf::cli

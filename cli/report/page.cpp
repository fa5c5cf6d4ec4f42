#include "cli/report/page.hpp"
#include "cli/report/holders.hpp"
#include "cli/report/opening.hpp"

#include <fmt/format.h>

// cli/report/embedded.S
extern "C" const char hugefirst_page_style[], hugefirst_page_body[], hugefirst_page_script[];

namespace hf::cli {
namespace {

// Turns each list of frames below this into the page's form.
void shorten_sites(Json& json) {
  std::vector<Json*> waiting = {&json};
  while (!waiting.empty()) {
    Json& next = *waiting.back();
    waiting.pop_back();
    if (next.is_object() && next.contains("frames")) {
      next["site"] = site_lines(next["frames"]);
      next.erase("frames");
    }
    for (Json& part : next) {
      if (part.is_structured()) waiting.push_back(&part);
    }
  }
}

// The page works the other lists out for itself, for any range of time.
void keep_what_the_page_reads(Json& document) {
  document.erase("modules");
  document.erase("other_processes");
  document["resident"].erase("ranks");
  document["command"] = document["processes"][0]["command"];
  for (Json& holder : document["holders"]) {
    holder["label"] = kind_text(holder);
    Json placeless = holder;
    placeless["frames"] = Json::array();
    holder["detail"] = place_text(placeless);
  }
  for (Json& process : document["processes"]) {
    Json brief = {
        {"command", cut_short(fmt::format("{}", fmt::join(process["command"].get<std::vector<std::string>>(), " ")))}};
    if (process.contains("signal")) process["ending"] = process["signal"];
    for (const char* const key :
         {"program", "hostname", "pid", "rank", "ending", "is_running", "seconds", "start_seconds",
          "detail_from_seconds", "peak_resident_bytes", "huge_bytes_at_peak"}) {
      brief[key] = process[key];
    }
    std::uint64_t leaked = 0, failures = 0;
    for (const Space space : traced_spaces) {
      const Json& figures = process[traced_names[space]];
      brief["peaks"].push_back(figures["peak_bytes"]);
      brief["margins_of_allocations"].push_back(figures["uncertainty"]["allocations"]);
      if (space != mapped_space) leaked += figures["leaked_bytes"].get<std::uint64_t>();
      failures += figures["failures"].get<std::uint64_t>();
    }
    brief.update({{"leaked_bytes", leaked}, {"failures", failures}});
    process = brief;
  }
  for (const Space space : traced_spaces) {
    for (const char* const list : {"peak", "leaked", "frequent", "short_lived", "grown"})
      document[traced_names[space]]["sites"].erase(list);
  }
  shorten_sites(document);
}

// The highest node's figure in each step, whose highest is the job's peak. If it was not measured, that is the sum of
// the peaks of the processes that are alive.
std::vector<std::uint64_t> job_steps(const Job& job, const Json& document) {
  const Json& node = document["resident"]["job"];
  const std::uint64_t peak_bytes = node["peak_bytes"];
  std::vector<std::uint64_t> steps(job.history_steps);
  const auto step_at = [&](std::uint64_t microseconds) {
    return static_cast<std::size_t>(job.period.position(microseconds, steps.size()));
  };
  if (const NodeRecord* const record = highest_node(job, document)) {
    const auto start_of = [&](std::size_t step) {
      return job.start_microseconds + job.period.from() +
             static_cast<std::uint64_t>(job.period.length) * step / steps.size();
    };
    for (std::size_t i = 0; i < steps.size(); ++i) steps[i] = record->held.highest(start_of(i), start_of(i + 1));
  } else {
    for (const Process& process : job.processes) {
      for (std::size_t i = step_at(process.delay_microseconds);
           node["hostname"] == process.identity.hostname &&
           i <= step_at(process.delay_microseconds + process.analysis.microseconds);
           ++i)
        steps[i] += process.analysis.peak_resident_bytes;
    }
  }
  for (std::uint64_t& bytes : steps) bytes = std::min(bytes, peak_bytes);
  steps[step_at(whole(1e6 * node["peak_seconds"].get<double>()))] = peak_bytes;
  return steps;
}

}  // namespace

std::string report_page(const Job& job, Json document, PageStacks& stacks) {
  if (document["resident"].contains("job") && job.processes.size() + document["other_processes"].size() > 1)
    document["job_steps"] = job_steps(job, document);
  keep_what_the_page_reads(document);
  for (const FigureKey& key : figure_keys) document["labels"][key.name] = key.label;
  for (const ResidentPart& part : parts_of({}, 0)) document["part_labels"].push_back(part.label);
  stacks.move_into(document);
  // No name from a trace can end the element that holds the data.
  std::string data;
  for (const char letter : dump(document)) letter == '<' ? data += "\\u003c" : data += letter;
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>hugefirst report</title><style>{}</style></head>
<body>{}<script id="data" type="application/json">{}</script><script>{}</script></body></html>
)",
                     hugefirst_page_style, hugefirst_page_body, data, hugefirst_page_script);
}

}  // namespace hf::cli

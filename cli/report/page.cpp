#include "cli/report/page.hpp"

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
      next["site"] = site_for_page(next["frames"]);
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
  document["resident"].erase("ranks");
  document["command"] = document["processes"][0]["command"];
  for (Json& process : document["processes"]) {
    Json brief;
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

}  // namespace

std::string report_page(Json document, PageStacks& stacks) {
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

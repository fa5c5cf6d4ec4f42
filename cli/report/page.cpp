#include "cli/report/page.hpp"

#include <fmt/format.h>

// cli/report/embedded.S
extern "C" const char hugefirst_page_style[], hugefirst_page_body[], hugefirst_page_script[];

namespace hf::cli {
namespace {

constexpr std::array flame_figures = {Figure::peak_bytes, Figure::leaked_bytes, Figure::allocations,
                                      Figure::allocated_bytes, Figure::short_lived};

struct Path {
  const Figures* figures;
  Frames frames;  // Those that are still to be drawn, with the outermost last.
};

// Rows of a parent's row, a function and the figures. Frames too thin to be seen are left out, with all that they call.
Json flame_to_json(const Job& job, Space space, Symbols& symbols) {
  std::vector<Path> paths;
  for (const Site& site : job.sites) {
    if (site.space != space) continue;
    paths.push_back({&site.figures, symbols.frames_of(site.stack)});
    paths.back().frames.shrink_to_fit();
  }
  struct Flame {
    std::size_t parent;
    std::string_view function;
    std::span<Path> paths;
  };
  Json rows = Json::array();
  for (std::vector<Flame> waiting = {{0, traced_names[space], paths}}; !waiting.empty();) {
    const Flame flame = waiting.back();
    waiting.pop_back();
    Figures sum;
    for (const Path& path : flame.paths) sum += *path.figures;
    const auto is_seen = [&](Figure figure) { return sum[figure] > job.totals[space][figure] / 2000; };
    if (std::ranges::none_of(flame_figures, is_seen)) continue;
    rows.push_back({flame.parent, flame.function});
    for (const Figure figure : flame_figures) rows.back().push_back(whole(sum[figure]));

    const auto callee = [](const Path& path) {
      return path.frames.empty() ? std::string_view() : std::string_view(path.frames.back()->function);
    };
    std::ranges::sort(flame.paths, {}, callee);
    for (std::span<Path> rest = flame.paths; !rest.empty();) {
      const std::string_view function = callee(rest.front());
      const std::span<Path> alike(rest.begin(), std::ranges::upper_bound(rest, function, {}, callee));
      rest = rest.subspan(alike.size());
      if (function.empty()) continue;
      for (Path& path : alike) path.frames.pop_back();
      waiting.push_back({rows.size() - 1, function, alike});
    }
  }
  return rows;
}

Json timeline_to_json(const Timeline& timeline) {
  Json json = {{"step_seconds", seconds(timeline.step_microseconds())}};
  for (std::size_t i = 0; i < Timeline::series.size(); ++i) {
    Json& series = json["series"][Timeline::series[i]];
    for (const Timeline::Values& step : timeline.steps()) series.push_back(whole(step[i]));
  }
  return json;
}

}  // namespace

std::string report_page(Json document, const Job& job, Symbols& symbols) {
  document["timeline"] = timeline_to_json(job.timeline);
  for (const FigureKey& key : figure_keys) document["labels"][key.name] = key.label;
  for (const ResidentPart& part : parts_of({}, 0)) document["part_labels"][part.name] = part.label;
  for (const Question& question : questions) document["question_figures"][question.name] = key_of(question.figure).name;
  for (const Figure figure : flame_figures) document["flame_figures"].push_back(key_of(figure).name);
  for (const Space space : traced_spaces) document["flames"][traced_names[space]] = flame_to_json(job, space, symbols);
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

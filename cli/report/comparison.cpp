// Lines and addresses move between builds, so sites are matched by their functions alone.
#include "cli/report/site_list.hpp"

namespace hf::cli {
namespace {

struct SiteChange {
  Frames frames;
  std::array<Figures, 2> figures{};  // Before and after.
};

Json top_changes(const std::map<std::string, SiteChange>& changes, Figure figure, std::size_t top) {
  const auto size = [&](const SiteChange* change) {
    // Less what sampling alone would make of equal runs.
    const auto& [before, after] = change->figures;
    return std::abs(after[figure] - before[figure]) - 2 * std::hypot(before.error_of(figure), after.error_of(figure));
  };
  std::vector<const SiteChange*> order;
  for (const auto& [key, change] : changes) {
    if (whole(size(&change)) != 0) order.push_back(&change);
  }
  std::ranges::stable_sort(order, std::greater(), size);
  order.resize(std::min(order.size(), top));
  Json list = Json::array();
  for (const SiteChange* const change : order) {
    list.push_back({{"before", whole(change->figures[0][figure])},
                    {"after", whole(change->figures[1][figure])},
                    {"frames", frames_to_json(change->frames)}});
  }
  return list;
}

}  // namespace

Json make_comparison(const Job& before, const Job& after, Symbols& symbols, Extent extent) {
  PerTracedSpace<std::map<std::string, SiteChange>> changes;
  for (const Job* const job : {&before, &after}) {
    for (const Site& site : job->sites) {
      const Frames frames = symbols.site_of(site.stack, extent.depth);
      std::string key;
      for (const Symbol* const symbol : frames)
        key += symbol->function.substr(0, symbol->is_python() ? symbol->function.rfind(':') : std::string::npos) + '\n';
      SiteChange& change = changes[site.space][key];
      change.frames = frames;
      change.figures[job == &after ? 1 : 0] += site.figures;
    }
  }
  Json comparison;
  comparison["resident"] = {{"before", {{"peak_bytes", before.largest().peak_resident_bytes}}},
                            {"after", {{"peak_bytes", after.largest().peak_resident_bytes}}}};
  for (const Space space : traced_spaces) {
    Json& json = comparison[traced_names[space]];
    json = {{"before", figures_to_json(before.totals[space])}, {"after", figures_to_json(after.totals[space])}};
    for (const Question& question : questions) {
      json["sites"][question.name] = top_changes(changes[space], question.figure, extent.top);
    }
  }
  return comparison;
}

}  // namespace hf::cli

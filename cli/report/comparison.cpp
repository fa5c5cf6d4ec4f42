// Addresses move between builds, and lines when a file is edited. So sites are matched by their functions, and within a
// function by the order of its lines.
#include "cli/report/document.hpp"

namespace hf::cli {
namespace {

// The lines of one function that allocate, each with a measure of how much.
using Lines = std::vector<std::pair<int, double>>;

double likeness(double a, double b) { return std::min(a, b) / std::max({a, b, 1.0}); }

// From each earlier line to the later one that it has become. Those that are alike in size, or have moved as most of
// the others have, go together.
std::map<int, int> match_lines(const Lines& before, const Lines& after) {
  constexpr std::size_t max_pairs = 1'000'000;
  std::map<int, int> matches;
  if (std::ranges::equal(before, after, {}, &Lines::value_type::first, &Lines::value_type::first) || before.empty() ||
      after.empty() || before.size() * after.size() > max_pairs) {
    for (const auto& [line, amount] : before) matches[line] = line;
    return matches;
  }
  std::map<int, double> shifts = {{0, 0.5}};
  for (const auto& [old_line, old_amount] : before) {
    for (const auto& [line, amount] : after) shifts[line - old_line] += 1 + likeness(old_amount, amount);
  }
  const int shift = std::ranges::max_element(shifts, {}, [](const auto& each) { return each.second; })->first;
  const auto gain = [&](std::size_t i, std::size_t j) {
    const int moved = after[j].first - before[i].first;
    return likeness(before[i].second, after[j].second) + (moved == shift ? 1 : moved == 0 ? 0.5 : 0.05);
  };
  std::vector best(before.size() + 1, std::vector<double>(after.size() + 1));
  for (std::size_t i = before.size(); i-- > 0;) {
    for (std::size_t j = after.size(); j-- > 0;)
      best[i][j] = std::max({best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + gain(i, j)});
  }
  for (std::size_t i = 0, j = 0; i < before.size() && j < after.size();) {
    if (best[i][j] == best[i + 1][j]) {
      ++i;
    } else if (best[i][j] == best[i][j + 1]) {
      ++j;
    } else {
      matches[before[i++].first] = after[j++].first;
    }
  }
  return matches;
}

std::string function_of(const Symbol& symbol) {
  return symbol.function.substr(0, symbol.is_script() ? symbol.function.rfind(':') : std::string::npos);
}

class SiteMatcher {
 public:
  void add(const Frames& frames, const Figures& figures, bool is_after) {
    for (const Symbol* const symbol : frames)
      amounts_[function_of(*symbol)][is_after ? 1 : 0][symbol->line] +=
          figures[Figure::allocated_bytes] + figures[Figure::peak_bytes];
  }

  // The same for a site before and after, once all have been added.
  std::string key_of(const Frames& frames, bool is_after) {
    std::string key;
    for (const Symbol* const symbol : frames) {
      const std::string function = function_of(*symbol);
      const auto [entry, is_new] = matches_.try_emplace(function);
      const auto& [before, after] = amounts_[function];
      if (is_new) entry->second = match_lines({before.begin(), before.end()}, {after.begin(), after.end()});
      const auto match = entry->second.find(symbol->line);
      key += fmt::format("{} {}\n", function,
                         is_after                       ? symbol->line
                         : match != entry->second.end() ? match->second
                                                        : -1 - symbol->line);
    }
    return key;
  }

 private:
  std::map<std::string, std::array<std::map<int, double>, 2>> amounts_;
  std::map<std::string, std::map<int, int>> matches_;
};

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
  SiteMatcher matcher;
  for (const Job* const job : {&before, &after}) {
    for (const Site& site : job->sites)
      matcher.add(symbols.site_of(site.stack, extent.depth), site.figures, job == &after);
  }
  for (const Job* const job : {&before, &after}) {
    for (const Site& site : job->sites) {
      const Frames frames = symbols.site_of(site.stack, extent.depth);
      SiteChange& change = changes[site.space][matcher.key_of(frames, job == &after)];
      change.frames = frames;
      change.figures[job == &after ? 1 : 0] += site.figures;
    }
  }
  Json comparison;
  for (const Job* const job : {&before, &after}) {
    comparison["job"][job == &after ? "after" : "before"]["peak_bytes"] =
        resident_to_json(*job).value("job", Json::object()).value("peak_bytes", 0UL);
  }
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

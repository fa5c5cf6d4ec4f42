#include "cli/report/site_list.hpp"

#include "cli/trace/names.hpp"

namespace hf::cli {
namespace {

bool is_allocator(const Json& frame) {
  const std::string module = frame["module"];
  return is_plumbing(frame["function"].get<std::string>(), module, frame["file"].get<std::string>()) ||
         module.starts_with("libc.so") || module.starts_with("ld-linux");
}

}  // namespace

std::string cut_short(std::string_view name) {
  constexpr std::size_t max_name_letters = 200;
  return name.size() <= max_name_letters ? std::string(name) : std::string(first(name, max_name_letters)) + "…";
}

std::string script_role(const Json& frame) { return frame.value("python", frame.value("generated", "")); }

Json site_lines(const Json& frames) {
  auto own = std::find_if(frames.begin(), frames.end(), [](const Json& frame) { return script_role(frame) == "user"; });
  if (own == frames.end())
    own = std::find_if(frames.begin(), frames.end(), [](const Json& frame) { return !script_role(frame).empty(); });
  if (own == frames.end()) own = std::find_if_not(frames.begin(), frames.end(), is_allocator);
  if (own == frames.end()) own = frames.begin();
  Json lines = Json::array();
  const auto add = [&](std::string_view relation, const Json& frame) {
    const std::string function = frame["function"], file = frame["file"], module = frame["module"];
    const std::string place = !script_role(frame).empty() ? frame.value("source", "")
                              : frame["line"] != 0        ? fmt::format("{}:{}", base_name(file), frame["line"].dump())
                              : function.starts_with(module + '+') ? ""
                                                                   : module;
    lines.push_back(Json::array({relation, cut_short(function), cut_short(place)}));
  };
  if (own != frames.end()) add("", *own);
  if (own != frames.begin()) add("in", own[-1]);
  for (auto frame = own; frame != frames.end() && ++frame != frames.end() && lines.size() < 8;) {
    if (!is_allocator(*frame) && (*frame)["function"] != "_start") add("from", *frame);
  }
  return lines;
}

Json frames_to_json(const Frames& frames) {
  Json list = Json::array();
  for (const Symbol* const symbol : frames) {
    list.push_back({{"function", symbol->function},
                    {"module", symbol->module},
                    {"file", symbol->file},
                    {"line", symbol->line},
                    {"inlined", symbol->is_inlined}});
    if (symbol->is_script()) {
      list.back()[symbol->module == "python" ? "python" : "generated"] =
          symbol->kind == Symbol::Kind::script_user ? "user" : "library";
    }
    if (!symbol->source.empty()) list.back()["source"] = symbol->source;
    if (symbol->kind == Symbol::Kind::interpreter) list.back()["interpreter"] = true;
  }
  return list;
}

Json figures_to_json(const Figures& figures) {
  Json object;
  for (const FigureKey& key : figure_keys) object[key.name] = whole(figures[key.figure]);
  for (const Figure figure : {Figure::allocations, Figure::peak_bytes, Figure::leaked_bytes, Figure::short_lived})
    object["uncertainty"][key_of(figure).name] = whole(2 * figures.error_of(figure));
  return object;
}

SiteList::SiteList(std::span<const Site> stacks, Space space, Symbols& symbols, Extent extent) : top_(extent.top) {
  std::map<Frames, std::size_t> numbers;
  for (const Site& stack : stacks) {
    if (stack.space != space) continue;
    const auto [entry, is_new] = numbers.try_emplace(symbols.site_of(stack.stack, extent.depth), sites_.size());
    if (is_new) sites_.emplace_back(entry->first, Figures{});
    sites_[entry->second].second += stack.figures;
  }
}

std::vector<std::size_t> SiteList::best(const std::function<std::optional<double>(std::size_t)>& score) const {
  std::vector<std::pair<double, std::size_t>> order;
  for (std::size_t i = 0; i < sites_.size(); ++i) {
    if (const auto value = score(i)) order.emplace_back(-*value, i);
  }
  std::ranges::sort(order);
  std::vector<std::size_t> numbers;
  for (const auto& [value, i] : std::span(order).first(std::min(order.size(), top_))) numbers.push_back(i);
  return numbers;
}

Json SiteList::site_to_json(std::size_t number) const {
  Json json = figures_to_json(sites_[number].second);
  json["frames"] = frames_to_json(sites_[number].first);
  return json;
}

Json SiteList::top(Figure figure) const {
  // By what is known: one sample may stand for thousands of calls, or for itself alone.
  const auto score = [&](std::size_t i) {
    const Figures& figures = sites_[i].second;
    return whole(figures[figure]) != 0 ? std::optional(figures[figure] - figures.error_of(figure)) : std::nullopt;
  };
  Json list = Json::array();
  for (const std::size_t i : best(score)) list.push_back(site_to_json(i));
  return list;
}

Json SiteList::growing(double period_seconds) const {
  const auto error_of = [](const Figures& figures, double growth) {
    const auto variance_per_byte = [&](Figure figure) {
      return std::pow(figures.error_of(figure), 2) / std::max(figures[figure], 1.0);
    };
    return std::sqrt(growth * std::max(variance_per_byte(Figure::leaked_bytes), variance_per_byte(Figure::peak_bytes)));
  };
  // Sites that end in one line may share a turnover between them.
  std::map<const Symbol*, std::pair<Figures, Figures>> rising_and_falling;
  std::multimap<float, const Means*, std::greater<>> falling;
  const auto line_of = [](const Frames& frames) { return frames.empty() ? nullptr : frames.front(); };
  for (const auto& [frames, figures] : sites_) {
    if (sustained_growth(figures.means) > 0) rising_and_falling[line_of(frames)].first += figures;
    if (!keeps_falling(figures.means)) continue;
    rising_and_falling[line_of(frames)].second += figures;
    falling.emplace(std::ranges::max(figures.means), &figures.means);
    if (falling.size() > 16) falling.erase(std::prev(falling.end()));
  }
  const auto score = [&](std::size_t i) -> std::optional<double> {
    const auto& [frames, figures] = sites_[i];
    const double growth = sustained_growth(figures.means), known = growth - error_of(figures, growth);
    // Within a minute, a program that settles in still grows by a little.
    if (known < static_cast<double>(period_seconds < 60 ? 128 * KiB : 4 * KiB)) return std::nullopt;
    const auto& [all_rising, all_falling] = rising_and_falling[line_of(frames)];
    if (is_turnover(all_rising.means, all_falling.means)) return std::nullopt;
    for (const auto& [most, means] : falling) {
      if (is_turnover(figures.means, *means)) return std::nullopt;
    }
    return known;
  };
  Json list = Json::array();
  for (const std::size_t i : best(score)) {
    const auto [growth, time_share, goes_on] = growth_in(sites_[i].second.means);
    Json& site = list.emplace_back(site_to_json(i));
    site["growth_bytes"] = whole(growth);
    site["bytes_per_second"] = growth / (time_share * period_seconds / 2);
    site["uncertainty"]["growth_bytes"] = whole(2 * error_of(sites_[i].second, growth));
  }
  return list;
}

}  // namespace hf::cli

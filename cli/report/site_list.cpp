#include "cli/report/site_list.hpp"

namespace hf::cli {

Json frames_to_json(const Frames& frames) {
  Json list = Json::array();
  for (const Symbol* const symbol : frames) {
    list.push_back({{"function", symbol->function},
                    {"module", symbol->module},
                    {"file", symbol->file},
                    {"line", symbol->line},
                    {"inlined", symbol->is_inlined}});
    if (symbol->is_python()) list.back()["python"] = symbol->kind == Symbol::Kind::python_user ? "user" : "library";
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

Json SiteList::top(Figure figure) const {
  std::vector<std::pair<double, std::size_t>> order;
  for (std::size_t i = 0; i < sites_.size(); ++i) {
    // By what is known: one sample may stand for thousands of calls, or for itself alone.
    const Figures& figures = sites_[i].second;
    if (whole(figures[figure]) != 0) order.emplace_back(figures.error_of(figure) - figures[figure], i);
  }
  std::ranges::sort(order);
  order.resize(std::min(order.size(), top_));
  Json list = Json::array();
  for (const auto& [value, i] : order) {
    list.push_back(figures_to_json(sites_[i].second));
    list.back()["frames"] = frames_to_json(sites_[i].first);
  }
  return list;
}

}  // namespace hf::cli

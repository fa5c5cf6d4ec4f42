// Stacks whose innermost frames agree, gathered into the sites that a report lists.
#pragma once

#include <nlohmann/json.hpp>
#include <span>

#include "cli/trace/job.hpp"
#include "cli/trace/symbols.hpp"

namespace hf::cli {

using Json = nlohmann::ordered_json;

struct Extent {
  std::size_t top = 5;    // Sites in each list.
  std::size_t depth = 4;  // Frames that tell sites apart.
  std::size_t holders = 8;
  bool is_depth_given = false;
};

std::string cut_short(std::string_view name);

// Lines of a relation, a function and its place. The first is the user's own code.
Json site_lines(const Json& frames);

Json frames_to_json(const Frames& frames);

// "user" or "library" for a frame of Python or of a JIT's language, and else nothing.
std::string script_role(const Json& frame);
Json figures_to_json(const Figures& figures);

class SiteList {
 public:
  SiteList(std::span<const Site> stacks, Space space, Symbols& symbols, Extent extent);

  // The sites with most of a figure.
  Json top(Figure figure) const;

  // Those with the most sustained growth in a period of this length.
  Json growing(double period_seconds) const;

 private:
  // Of those with a score, the highest first.
  std::vector<std::size_t> best(const std::function<std::optional<double>(std::size_t)>& score) const;
  Json site_to_json(std::size_t number) const;

  std::vector<std::pair<Frames, Figures>> sites_;
  std::size_t top_;
};

}  // namespace hf::cli

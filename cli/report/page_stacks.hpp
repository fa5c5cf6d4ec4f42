// The stacks of each process and their changes over time, cut down to what a page can hold. page/data.ts has the form.
#pragma once

#include <unordered_map>

#include "cli/report/site_list.hpp"

namespace hf::cli {

class PageStacks {
 public:
  PageStacks(const Job& job, const CallTree& tree, Symbols& symbols, std::size_t depth)
      : job_(job), tree_(tree), symbols_(symbols), depth_(depth) {}

  // While it still has its sites and history.
  void add(const Process& process);

  void move_into(Json& document);

 private:
  // Sites of a process that the page does not tell apart.
  struct Group {
    std::size_t space;
    StackId stack;
    bool is_cut;         // They go on from that stack in several ways.
    const Frames* site;  // Null for the lesser ones.

    auto operator<=>(const Group&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
  };

  struct Grouping {
    std::vector<Group> groups;
    std::vector<std::uint32_t> of_site;
  };

  Grouping group(const Analysis& analysis);
  Json growing_in(const Analysis& analysis);
  std::uint32_t called_by(std::uint32_t caller, std::string_view function);
  std::uint32_t frame_of(const Group& group);
  std::uint32_t number_of(const Frames* site);

  const Job& job_;
  const CallTree& tree_;
  Symbols& symbols_;
  std::size_t depth_;

  tsl::robin_set<StackId, MixedHash> shown_stacks_;
  std::map<Frames, std::uint32_t> site_numbers_;  // 0 until it is shown.
  std::unordered_map<std::string, std::uint32_t> name_numbers_;
  tsl::robin_map<std::uint64_t, std::uint32_t, MixedHash> frame_numbers_;
  Json names_ = Json::array(), frames_ = Json::array({0, 0}), sites_ = Json::array({Json::array()});
  std::set<std::uint32_t> users_names_;
  std::map<std::size_t, Json> histories_;
  std::uint64_t stacks_ = 0, cut_stacks_ = 0;
  double coarsest_share_ = 0;
};

}  // namespace hf::cli

#include "cli/report/page_stacks.hpp"

#include <numeric>

namespace hf::cli {
namespace {

// For the whole page, which they keep under 20 MB.
constexpr std::size_t max_shown_frames = 100'000, max_groups = 80'000, max_points = 250'000, max_named_sites = 4000;

using Change = History::Change;

// How much of its space's figures an amount is, by the measure that makes it largest.
double share_of(const Figures& whole, double held_bytes, double allocations, double allocated_bytes) {
  return std::max({std::abs(held_bytes) / std::max(whole[Figure::peak_bytes], 1.0),
                   allocations / std::max(whole[Figure::allocations], 1.0),
                   allocated_bytes / std::max(whole[Figure::allocated_bytes], 1.0)});
}

std::vector<double> shares_of_sites(const Analysis& analysis) {
  std::vector<double> held(analysis.sites.size()), shares(held.size());
  for (const Change& change : analysis.history.changes)
    shares[change.site] = std::max(shares[change.site], (held[change.site] += change.bytes) + change.excess_bytes);
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const Figures &own = analysis.sites[i].figures, &whole = analysis.spaces[analysis.sites[i].space].figures;
    shares[i] = std::max(share_of(whole, shares[i], own[Figure::allocations], own[Figure::allocated_bytes]),
                         own[Figure::leaked_bytes] / std::max(whole[Figure::leaked_bytes], 1.0));
  }
  return shares;
}

// The least share that no more than `count` are above.
double share_for(std::vector<double> shares, std::size_t count) {
  if (shares.size() <= count) return -1;
  std::ranges::nth_element(shares, shares.begin() + static_cast<std::ptrdiff_t>(count), std::greater());
  return shares[count];
}

void add_change(Change& sum, const Change& change) {
  sum.bytes += change.bytes;
  sum.excess_bytes += change.excess_bytes;
  sum.allocations += change.allocations;
  sum.allocated_bytes += change.allocated_bytes;
  sum.short_lived += change.short_lived;
}

// Changes below a share are put off until they add up to it, but not past the period's start, its peak or its end.
// Fractions are carried on as well.
std::vector<std::int64_t> points_of(std::span<const Change> changes, const Figures& whole, std::size_t peak_step,
                                    double least_share) {
  std::vector<std::int64_t> numbers;
  const auto put = [&](double& value) {
    numbers.push_back(std::llround(std::clamp(value, -0x1p60, 0x1p60)));
    value -= static_cast<double>(numbers.back());
  };
  Change sum;
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const std::size_t step = changes[i].step;
    sum.excess_bytes = 0;
    add_change(sum, changes[i]);
    const bool is_due = step == 0 || i + 1 == changes.size() || (step <= peak_step && changes[i + 1].step > peak_step);
    const double held_bytes = std::abs(sum.bytes) + std::abs(sum.excess_bytes);
    if (!is_due && share_of(whole, held_bytes, sum.allocations, sum.allocated_bytes) <= least_share) continue;
    numbers.push_back(static_cast<std::int64_t>(step));
    for (double* const value :
         {&sum.bytes, &sum.excess_bytes, &sum.allocations, &sum.allocated_bytes, &sum.short_lived})
      put(*value);
  }
  return numbers;
}

}  // namespace

// The stacks and the sites with the largest shares stay apart. Any other stack ends where it leaves those.
PageStacks::Grouping PageStacks::group(const Analysis& analysis) {
  const std::vector<double> shares = shares_of_sites(analysis);
  tsl::robin_map<StackId, double, MixedHash> stack_shares;
  std::map<const Frames*, double> site_shares;
  std::vector<const Frames*> sites;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    for (StackId stack = analysis.sites[i].stack; stack != CallTree::root; stack = tree_[stack].caller)
      stack_shares[stack] += shares[i];
    sites.push_back(&site_numbers_.try_emplace(symbols_.site_of(analysis.sites[i].stack, depth_)).first->first);
    site_shares[sites.back()] += shares[i];
  }
  // What earlier processes have brought costs nothing more.
  std::vector<double> new_stacks, new_sites;
  for (const auto& [stack, share] : stack_shares) {
    if (!shown_stacks_.contains(stack)) new_stacks.push_back(share);
  }
  for (const auto& [site, share] : site_shares) {
    if (site_numbers_[*site] == 0) new_sites.push_back(share);
  }
  const std::size_t count = job_.processes.size(), to_come = std::min<std::size_t>(count - histories_.size(), 4);
  const double least_named = share_for(new_sites, saturating_minus(max_named_sites, sites_.size()) / to_come);
  double least = share_for(new_stacks, saturating_minus(max_shown_frames, shown_stacks_.size()) / to_come);
  for (;; least = std::max(1.5 * least, 1e-6)) {
    Grouping grouping;
    std::map<Group, std::uint32_t> numbers;
    const std::size_t most = std::max<std::size_t>(max_groups / count, 2 * traced_spaces.size());
    for (std::size_t i = 0; i < shares.size() && numbers.size() <= most; ++i) {
      StackId stack = analysis.sites[i].stack;
      while (stack != CallTree::root && stack_shares[stack] <= least) stack = tree_[stack].caller;
      const double share = site_shares[sites[i]];
      const bool is_named = share > least && (share > least_named || site_numbers_[*sites[i]] != 0);
      const Group group{index_of(analysis.sites[i].space), stack, stack != analysis.sites[i].stack,
                        is_named ? sites[i] : nullptr};
      const auto [entry, is_new] = numbers.try_emplace(group, numbers.size());
      if (is_new) grouping.groups.push_back(group);
      grouping.of_site.push_back(entry->second);
    }
    if (numbers.size() <= most) return grouping;
  }
}

std::uint32_t PageStacks::called_by(std::uint32_t caller, std::string_view function) {
  const auto [name, is_new_name] = name_numbers_.try_emplace(cut_short(function), names_.size());
  if (is_new_name) names_.push_back(name->first);
  const auto [frame, is_new] =
      frame_numbers_.try_emplace(std::uint64_t{caller} << 32U | name->second, frames_.size() / 2);
  if (is_new) frames_.insert(frames_.end(), {caller, name->second});
  return frame->second;
}

std::uint32_t PageStacks::number_of(const Frames* site) {
  if (site == nullptr) return 0;
  std::uint32_t& number = site_numbers_[*site];
  if (number == 0) {
    number = static_cast<std::uint32_t>(sites_.size());
    sites_.push_back(site_lines(frames_to_json(*site)));
  }
  return number;
}

std::uint32_t PageStacks::frame_of(const Group& group) {
  for (StackId stack = group.stack; stack != CallTree::root && shown_stacks_.insert(stack).second;)
    stack = tree_[stack].caller;
  const Frames frames = symbols_.frames_of(group.stack);
  std::uint32_t number = 0;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    number = called_by(number, (*frame)->function);
    if ((*frame)->kind == Symbol::Kind::script_user) users_names_.insert(frames_[2 * number + 1].get<std::uint32_t>());
  }
  if (!group.is_cut) return number;
  number = called_by(number, "[smaller stacks]");
  const Json& site = sites_[number_of(group.site)];
  return site.empty() ? number : called_by(number, site[0][1].get<std::string>());
}

// For each space. A lone process's lists are the job's.
Json PageStacks::growing_in(const Analysis& analysis) {
  const std::size_t count = job_.processes.size(), top = count == 1 ? 0 : std::min<std::size_t>(1000 / count, 5);
  Json lists;
  for (const Space space : traced_spaces) {
    Json& list = lists.emplace_back(Json::array());
    if (top == 0) continue;
    for (const Json& site : SiteList(analysis.sites, space, symbols_, {top, depth_})
                                .growing(seconds(job_.period.to() - job_.period.from()))) {
      list.push_back({{"site", site_lines(site["frames"])},
                      {"growth_bytes", site["growth_bytes"]},
                      {"bytes_per_second", site["bytes_per_second"]},
                      {"uncertainty", site["uncertainty"]}});
    }
  }
  return lists;
}

void PageStacks::add(const Process& process) {
  const Analysis& analysis = process.analysis;
  const History& history = analysis.history;
  const Grouping grouping = group(analysis);
  std::vector<std::vector<Change>> changes(grouping.groups.size());
  for (const Change& change : history.changes) {
    std::vector<Change>& own = changes[grouping.of_site[change.site]];
    if (own.empty() || own.back().step != change.step) own.push_back({0, change.step});
    add_change(own.back(), change);
  }
  stacks_ += grouping.of_site.size();
  for (const std::uint32_t number : grouping.of_site) cut_stacks_ += grouping.groups[number].is_cut ? 1U : 0U;

  Json json = {{"first_step", history.first_step}, {"groups", Json::array()}};
  std::array<std::size_t, Timeline::series.size()> peak_steps{};
  for (std::size_t series = 0; series < peak_steps.size(); ++series) {
    const auto bytes = [&](const Timeline::Values& values) { return whole(values[series]); };
    const auto highest = std::ranges::max_element(history.highest, {}, bytes);
    peak_steps[series] = history.first_step + static_cast<std::size_t>(highest - history.highest.begin());
    Json& list = json["highest"].emplace_back(Json::array());
    if (bytes(*highest) != 0) std::ranges::transform(history.highest, std::back_inserter(list), bytes);
  }
  // The kernel's peak may have come between two measurements.
  if (Json& resident = json["highest"][Timeline::resident]; !resident.empty())
    resident[peak_steps[Timeline::resident] - history.first_step] = analysis.peak_resident_bytes;
  json["steps"] = history.highest.size();
  for (const ResidentPart& part : parts_of(analysis.highest_moment, static_cast<double>(analysis.peak_resident_bytes)))
    json["parts"].push_back(whole(part.bytes));

  json["growing"] = growing_in(analysis);

  std::vector<std::vector<std::int64_t>> points(changes.size());
  const std::size_t most = std::max(max_points / job_.processes.size(), 3 * changes.size());
  for (double least = 0;; least = std::max(2 * least, 1e-6)) {
    std::size_t count = 0;
    for (std::size_t i = 0; i < changes.size(); ++i) {
      const std::size_t space = grouping.groups[i].space;
      points[i] = points_of(changes[i], analysis.spaces.values[space].figures, peak_steps[space], least);
      count += points[i].size() / 6;
    }
    coarsest_share_ = std::max(coarsest_share_, least);
    if (count <= most) break;
  }
  for (std::size_t i = 0; i < points.size(); ++i) {
    const Group& group = grouping.groups[i];
    if (!points[i].empty()) json["groups"].push_back({group.space, frame_of(group), number_of(group.site), points[i]});
  }
  histories_[static_cast<std::size_t>(&process - job_.processes.data())] = std::move(json);
}

void PageStacks::move_into(Json& document) {
  for (auto& [index, history] : histories_) document["processes"][index]["history"] = std::move(history);
  document.update({{"steps", job_.history_steps},
                   {"is_whole", job_.is_whole},
                   {"stacks", stacks_},
                   {"cut_stacks", cut_stacks_},
                   {"coarsest_share", coarsest_share_}});
  document["users_names"] = users_names_;
  document["names"] = std::move(names_);
  document["callers_and_names"] = std::move(frames_);
  document["site_lines"] = std::move(sites_);
}

}  // namespace hf::cli

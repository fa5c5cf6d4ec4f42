#include "cli/common/runs.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace hf::cli {

std::vector<std::size_t> number_runs(std::span<const RunMember> members) {
  using Id = std::optional<std::uint64_t>;
  std::vector<std::size_t> order(members.size()), runs(members.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return members[i].start_microseconds; });
  std::map<std::string, std::size_t, std::less<>> by_mark;
  std::map<std::pair<std::string, std::uint64_t>, std::size_t> by_pid;
  std::map<std::tuple<Id, Id, Id>, const RunMember*> places;  // In the latest run.
  std::vector<const RunMember*> unasked;
  std::size_t latest = 0;
  std::uint64_t end = 0;

  const auto inherited_run = [&](const RunMember& member) -> std::optional<std::size_t> {
    for (std::string_view mark = member.mark; !mark.empty(); mark.remove_suffix(1)) {
      if (const auto known = by_mark.find(mark); known != by_mark.end()) return known->second;
    }
    for (const std::uint64_t pid : {member.parent_pid, member.pid}) {
      const auto known = by_pid.find({member.hostname, pid});
      if (pid != 0 && member.mark.empty() && known != by_pid.end()) return known->second;
    }
    return std::nullopt;
  };
  const auto starts_run = [&](const RunMember& member, const RunMember& before) {
    if (!member.mark.empty() && member.hostname == before.hostname) return true;
    for (const RunMember* const each : std::exchange(unasked, {})) end = std::max(end, each->end_microseconds());
    return member.start_microseconds >= end;
  };

  for (const std::size_t i : order) {
    const RunMember& member = members[i];
    const auto inherited = inherited_run(member);
    if (!inherited && (member.pid != 0 || !member.mark.empty())) {
      const std::tuple place(member.rank, member.job.step, member.job.task);
      if (const auto before = places.find(place); before != places.end() && starts_run(member, *before->second)) {
        ++latest;
        places.clear();
        unasked.clear();
        end = 0;
      }
      places[place] = &member;
    }
    runs[i] = inherited.value_or(latest);
    if (runs[i] == latest && member.end_microseconds) unasked.push_back(&member);
    by_mark.try_emplace(member.mark, runs[i]);
    by_pid[{member.hostname, member.pid}] = runs[i];
  }
  return runs;
}

}  // namespace hf::cli

#include "cli/job/cgroup_figure.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

namespace hf::cli {
namespace {

// Others in a cgroup may hold this much, as a shell does, and two figures that are this close agree.
constexpr std::uint64_t slight_bytes = 8 * MiB;

// The processes of the cgroup that are not the job's.
struct Others {
  std::uint64_t bytes = 0;
  bool has_stranger = false;  // One that is neither ours nor waits for a child, as a shell or mpirun does.
};

Others others_among(const std::vector<std::uint64_t>& pids, const std::set<std::uint64_t>& members,
                    ProcessTable& table) {
  std::vector<const ProcessState*> others;
  std::set<std::uint64_t> parents;
  for (const std::uint64_t pid : pids) {
    const ProcessState* const process = table.find(pid);
    if (process == nullptr) continue;
    parents.insert(process->parent_pid);
    // A member's new child is the job's at the next look.
    if (!members.contains(pid) && !members.contains(process->parent_pid)) others.push_back(process);
  }
  const ProcessState* const self = table.find(static_cast<std::uint64_t>(getpid()));
  Others sum;
  for (const ProcessState* const process : others) {
    sum.bytes += process->anonymous_bytes + process->page_table_bytes;
    const bool is_ours = self != nullptr && process->program == self->program;
    sum.has_stranger = sum.has_stranger || (!is_ours && !parents.contains(process->pid));
  }
  return sum;
}

}  // namespace

std::optional<std::uint64_t> CgroupFigure::held_bytes(const Cgroup& cgroup, ProcessTable& table,
                                                      const JobMoment& counted) {
  const bool was_trusted = std::exchange(trusted_folder_, {}) == cgroup.folder();
  const std::vector<std::uint64_t> pids = cgroup.pids();
  // Each rank has two of ours beside it.
  if (pids.empty() || pids.size() > 3 * counted.processes.size() + 16) return std::nullopt;
  std::set<std::uint64_t> members;
  std::uint64_t inside = 0;
  for (const ProcessShare& process : counted.processes) {
    members.insert(process.pid);
    inside += std::ranges::count(pids, process.pid) != 0 ? process.bytes : 0;
  }
  const Others others = others_among(pids, members, table);
  const std::uint64_t bytes = saturating_minus(cgroup.held_bytes(counted.page_table_bytes), others.bytes);
  const bool is_credible = bytes <= counted.bytes + slight_bytes || (was_trusted && !others.has_stranger);
  if (is_credible && !others.has_stranger) trust(cgroup);
  const bool is_mostly_the_job =
      others.bytes <= std::max(slight_bytes, inside / 10) && counted.private_bytes <= inside + slight_bytes;
  return is_credible && is_mostly_the_job ? std::optional(bytes) : std::nullopt;
}

}  // namespace hf::cli

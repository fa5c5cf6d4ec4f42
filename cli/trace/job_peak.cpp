#include "cli/trace/job_peak.hpp"

#include "cli/common/endings.hpp"

namespace hf::cli {
namespace {

// The kernel gives a process's start in hundredths of a second.
constexpr std::uint64_t tick_microseconds = 10'000;

constexpr int max_generations = 16;

const SeenProcess* parent_of(const NodeRecord& node, const SeenProcess& child) {
  const SeenProcess* parent = nullptr;
  for (const SeenProcess& each : node.processes) {
    if (each.pid == child.parent_pid && each.start_ticks <= child.start_ticks &&
        (parent == nullptr || each.start_ticks > parent->start_ticks)) {
      parent = &each;
    }
  }
  return parent;
}

}  // namespace

const SeenProcess* seen_process(const NodeRecord& node, std::uint64_t pid, std::uint64_t start_ticks) {
  const auto found = std::ranges::find_if(
      node.processes, [&](const SeenProcess& seen) { return seen.pid == pid && seen.start_ticks == start_ticks; });
  return found != node.processes.end() ? &*found : nullptr;
}

void attach_node_record(Job& job, NodeRecord record) {
  const auto node = std::make_shared<const NodeRecord>(std::move(record));
  bool is_known = false;
  for (Process& process : job.processes) {
    const ProcessIdentity& identity = process.identity;
    const SeenProcess* const seen =
        identity.hostname == node->hostname ? seen_process(*node, identity.pid, identity.start_ticks) : nullptr;
    if (seen == nullptr) continue;
    is_known = true;
    // A command around the launcher sees more than one inside it.
    if (process.node == nullptr || node->peak.bytes > process.node->peak.bytes)
      std::tie(process.node, process.seen) = std::pair(node.get(), seen);
  }
  if (is_known) job.nodes.push_back(node);
}

const Process* traced_process(const Job& job, const NodeRecord& node, std::uint64_t pid) {
  const Process* found = nullptr;
  for (const Process& process : job.processes) {
    const bool is_earlier = process.identity.start_microseconds <= node.peak.microseconds;
    if (process.node == &node && process.identity.pid == pid && (found == nullptr || is_earlier)) found = &process;
  }
  return found;
}

bool is_peak_in_period(const Job& job, const NodeRecord& node) {
  const std::uint64_t microseconds = saturating_minus(node.peak.microseconds, job.start_microseconds);
  return job.is_whole || (microseconds >= job.period.from() && microseconds <= job.period.to());
}

void add_sampled(const Job& job, const Process& process, Scope& scope) {
  if (process.seen == nullptr) return;
  const NodeRecord& node = *process.node;
  const std::uint64_t pid = process.identity.pid, start = process.identity.start_microseconds;
  for (const auto [microseconds, bytes] : process.seen->resident.points) {
    if (microseconds >= start) scope.resident.points.push_back({microseconds - start, bytes});
  }
  if (!is_peak_in_period(job, node) || traced_process(job, node, pid) != &process) return;
  PeakQuestions& questions = scope.questions;
  for (const ProcessShare& share : node.peak.processes) {
    if (share.pid == pid) questions.microseconds = saturating_minus(node.peak.microseconds, start);
    const SeenProcess* child = share.copies.empty() ? nullptr : seen_process(node, share.pid, share.start_ticks);
    for (int generation = 0; child != nullptr && child->is_forked && generation < max_generations; ++generation) {
      const SeenProcess* const parent = parent_of(node, *child);
      if (parent == process.seen) {
        // Its workers still have its pages, if it has just been killed.
        questions.microseconds = saturating_minus(node.peak.microseconds, start);
        questions.forks.push_back(
            {saturating_minus(child->start_microseconds + tick_microseconds, start), share.pid, share.copies});
      }
      child = parent;
    }
  }
  std::ranges::sort(questions.forks, {}, &PeakQuestions::Fork::microseconds);
  for (const MappedObject& object : node.peak.objects) {
    for (const MappedObject::Place& place : object.places) {
      if (place.pid == pid) questions.addresses.push_back(place.address);
    }
  }
}

void settle_endings(Job& job) {
  // Each list is in the order of its starts.
  std::map<std::pair<std::string_view, std::uint64_t>, std::vector<Process*>> by_pid;
  for (Process& process : job.processes) by_pid[{process.identity.hostname, process.identity.pid}].push_back(&process);
  for (std::size_t parent = 0; parent < job.processes.size(); ++parent) {
    const ProcessIdentity& identity = job.processes[parent].identity;
    for (const ChildEnding& ending : std::exchange(job.processes[parent].analysis.child_endings, {})) {
      const auto namesakes = by_pid.find({identity.hostname, ending.pid});
      Process* child = nullptr;
      for (Process* const each : namesakes != by_pid.end() ? namesakes->second : std::span<Process*>()) {
        if (each->identity.start_microseconds <= identity.start_microseconds + ending.microseconds + tick_microseconds)
          child = each;
      }
      if (child == nullptr && is_sudden_death(ending.wait_status)) job.lost_children.push_back({parent, ending});
      if (child == nullptr || child->ending == Ending::exited || child->wait_status) continue;
      child->wait_status = ending.wait_status;
    }
  }
  for (Process& process : job.processes) {
    if (process.ending == Ending::unfinished && process.wait_status && WIFEXITED(*process.wait_status))
      process.ending = Ending::exited;
  }
}

}  // namespace hf::cli

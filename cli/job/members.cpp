#include "cli/job/members.hpp"

#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "os/syscall.hpp"

namespace hf::cli {

void JobMembers::follow(std::uint64_t pid) {
  const ProcessState* const process = start_ticks_.contains(pid) ? nullptr : table_.find(pid);
  if (process == nullptr) return;
  start_ticks_[pid] = process->start_ticks;
  first_ticks_ = std::min(first_ticks_, process->start_ticks);
  last_pid_.clear();
}

bool JobMembers::has_mark(const ProcessState& process) const {
  // This command's own helper has it too.
  return !mark_.empty() && std::cmp_not_equal(process.parent_pid, getpid()) && process.start_ticks >= first_ticks_ &&
         read_text(process.folder + "environ").find(mark_) != std::string::npos;
}

void JobMembers::find_new() {
  // It ends with the newest process's ID.
  const std::string load = read_text("/proc/loadavg"), last_pid(after(load, load.rfind(' ')));
  if (std::exchange(last_pid_, last_pid) == last_pid && last_pid.size() > std::string_view(" 0\n").size()) return;
  const auto known = std::exchange(parents_, {});
  std::vector<std::uint64_t> found;
  for (const std::uint64_t pid : all_pids()) {
    if (start_ticks_.contains(pid)) continue;
    const auto old = known.find(pid);
    const ProcessState* const process = old == known.end() ? table_.find(pid) : nullptr;
    parents_[pid] = process != nullptr ? process->parent_pid : old != known.end() ? old->second : 0;
    if (process != nullptr && !start_ticks_.contains(process->parent_pid) && has_mark(*process)) found.push_back(pid);
  }
  do {
    for (const std::uint64_t pid : std::exchange(found, {})) {
      parents_.erase(pid);
      if (const ProcessState* const process = table_.find(pid)) start_ticks_[pid] = process->start_ticks;
    }
    for (const auto& [pid, parent] : parents_) {
      if (start_ticks_.contains(parent)) found.push_back(pid);
    }
  } while (!found.empty());
}

// The child of vfork shows its parent's memory as its own. Where the kernel will not say so, it is given time to exec.
bool JobMembers::is_borrowing_memory(const ProcessState& process) const {
  if (!process.is_forked || process.faults > 64) return false;
  const long order = syscall(SYS_kcmp, process.pid, process.parent_pid, KCMP_VM, 0, 0);
  return order == 0 ||
         (order < 0 && microseconds_at_tick(process.start_ticks) + 30'000 > os::microseconds_since_1970());
}

std::vector<const ProcessState*> JobMembers::look() {
  find_new();
  std::vector<const ProcessState*> alive;
  std::erase_if(start_ticks_, [&](const auto& member) {
    const ProcessState* const process = table_.find(member.first);
    if (process == nullptr || process->start_ticks != member.second) return true;
    // This command may be a child of the process that it was pointed at.
    if (!is_borrowing_memory(*process) && std::cmp_not_equal(process->pid, getpid())) alive.push_back(process);
    return false;
  });
  std::ranges::stable_sort(alive, {}, &ProcessState::start_ticks);
  return alive;
}

}  // namespace hf::cli

#include "cli/top/live_processes.hpp"

#include <sys/shm.h>

#include <unistd.h>
#include <algorithm>
#include <cstring>
#include <fstream>

#include "cli/common/failure.hpp"
#include "core/policy.hpp"
#include "core/process_record.hpp"
#include "os/machine.hpp"

namespace hf::cli {
namespace {

std::optional<double> share_of(std::uint64_t part, std::uint64_t all) {
  return all == 0 ? std::nullopt : std::optional(static_cast<double>(part) / static_cast<double>(all));
}

void ask_the_kernel(LiveProcess& process, HighestSample sample) {
  const machine::Residency now = machine::measure_process(process.pid).value_or(machine::Residency{});
  process.resident_bytes = now.resident_bytes;
  process.spaces[Space::host].huge_share = share_of(now.anonymous_huge_bytes, now.anonymous_bytes);
  if (!machine::hides_huge_pages()) sample.take(now.resident_bytes, now.huge_bytes);
  std::vector<char> buffer(16 * KiB);
  process.peak = sample.at(machine::footprint(buffer, process.pid).peak_bytes);
  LiveSpace& pinned = process.spaces[Space::pinned];
  pinned.huge_share = share_of(pinned.counts[Counter::measured_huge_bytes], pinned.counts[Counter::measured_bytes]);
}

// The path is another user's word, if this is root.
void read_record_file(const std::string& path, uid_t owner, ProcessRecord& record) {
  struct stat status {};
  const bool is_theirs = lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == owner;
  const os::File file(is_theirs ? path.c_str() : "", O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (read(file.descriptor(), static_cast<void*>(&record), sizeof record) != sizeof record) record.mark = 0;
}

void copy_figures(const ProcessRecord& figures, LiveProcess& process) {
  process.job_peak_bytes = figures.seen.job_peak_bytes;
  if (figures.rank_plus_one != 0) process.rank = figures.rank_plus_one - 1;
  for (const Space space : spaces) {
    LiveSpace& own = process.spaces[space];
    own.policy = policy_name(Policy{figures.policies[space]}).view();
    for (const CounterKey& key : counter_keys)
      own.counts[key.counter] = at_least_zero(figures.counts[space][key.counter]);
    own.budget_used_bytes = figures.budgets[space].used_bytes;
    own.budget_limit_bytes = figures.budgets[space].limit_bytes;
  }
  const auto& host = process.spaces[Space::host].counts;
  process.mapped_bytes = host[Counter::mapped_bytes];
  process.mapped_peak_bytes = host[Counter::mapped_peak_bytes];
  process.mapped_huge_share = share_of(host[Counter::mapped_measured_huge_bytes], host[Counter::mapped_measured_bytes]);
}

}  // namespace

LiveNode LiveSampler::look(const std::vector<LiveProcess>& processes) {
  table_.begin_look();
  for (const LiveProcess& process : processes) sampler_.follow(process.pid);
  sampler_.look();
  const JobMoment& now = sampler_.now();
  LiveNode node{now.bytes, sampler_.record().peak.bytes, now.shared_bytes, now.shared_huge_bytes, now.page_table_bytes};
  for (const LiveProcess& process : processes) node.peak_bytes = std::max(node.peak_bytes, process.job_peak_bytes);
  return processes.empty() ? LiveNode{} : node;
}

std::vector<LiveProcess> find_live_processes() {
  std::vector<LiveProcess> found;
  shm_info totals{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&totals)); index >= 0; --index) {
    shmid_ds status{};
    const int segment = shmctl(index, SHM_STAT, &status);
    if (segment < 0 || status.shm_segsz != ProcessRecord::segment_bytes || (status.shm_perm.mode & SHM_DEST) == 0)
      continue;
    const void* const page = shmat(segment, nullptr, SHM_RDONLY);
    if (to_number(page) == UINTPTR_MAX) continue;
    LiveProcess process;
    process.pid = static_cast<std::uint64_t>(status.shm_cpid);
    const auto figures = std::make_unique<ProcessRecord>();
    std::memcpy(static_cast<void*>(figures.get()), page, sizeof(ProcessRecord));
    shmdt(page);
    if (const std::string path(figures->file.data(), strnlen(figures->file.data(), figures->file.size()));
        !path.empty())
      read_record_file(path, status.shm_perm.cuid, *figures);
    const bool is_ours = figures->mark == ProcessRecord::known_mark;
    if (is_ours) copy_figures(*figures, process);
    const HighestSample sample{figures->sampled_resident_bytes, figures->sampled_huge_bytes};
    std::getline(std::ifstream(fmt::format("/proc/{}/comm", process.pid)), process.program, '\0');
    if (!is_ours || process.program.empty()) continue;
    process.program.pop_back();
    ask_the_kernel(process, sample);
    // The child of a raw fork may still hold the segment that its parent had before an exec.
    if (std::ranges::count(found, process.pid, &LiveProcess::pid) == 0) found.push_back(std::move(process));
  }
  std::ranges::sort(found, std::greater(),
                    [](const LiveProcess& process) { return std::pair(process.resident_bytes / MiB, ~process.pid); });
  return found;
}

}  // namespace hf::cli

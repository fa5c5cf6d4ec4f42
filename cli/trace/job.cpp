#include "cli/trace/job.hpp"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "cli/common/progress.hpp"
#include "cli/common/runs.hpp"
#include "cli/trace/analyser.hpp"
#include "cli/trace/job_peak.hpp"
#include "cli/trace/region_choice.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

// A process that is still open when its pid starts another image has called exec.
void find_execs(std::vector<Process>& processes) {
  std::set<std::tuple<std::string, std::uint64_t, std::uint64_t>> later;
  for (auto process = processes.rbegin(); process != processes.rend(); ++process) {
    const ProcessIdentity& identity = process->identity;
    if (!later.emplace(identity.hostname, identity.pid, identity.start_ticks).second) process->ending = Ending::exec;
  }
}

class Merger {
 public:
  explicit Merger(Job& job) : job_(job) {}

  void add(std::size_t index) {
    Process& process = job_.processes[index];
    PerTracedSpace<bool> has_the_peak{};
    for (const Space space : traced_spaces) {
      Figures& own = process.analysis.spaces[space].figures;
      has_the_peak[space] = own[Figure::peak_bytes] > job_.totals[space][Figure::peak_bytes];
      if (has_the_peak[space]) {
        job_.peak_process[space] = index;
        clear_peak(job_.totals[space]);
        for (Site& site : job_.sites) {
          if (site.space == space) clear_peak(site.figures);
        }
      }
      if (process.ending == Ending::exec) clear_leaks(own);
    }
    if (job_.sites.empty()) job_.sites.reserve(process.analysis.sites.size());
    for (Site& site : std::exchange(process.analysis.sites, {})) {
      if (!has_the_peak[site.space]) clear_peak(site.figures);
      if (process.ending == Ending::exec) clear_leaks(site.figures);
      const auto key =
          std::pair(site.stack | std::uint64_t{bit(site.space)} << 32U, static_cast<std::uint64_t>(site.device));
      const auto [entry, is_new] = numbers_.try_emplace(key, job_.sites.size());
      if (is_new) job_.sites.push_back({site.stack, site.space, site.device});
      job_.sites[entry->second].figures += site.figures;
      job_.totals[site.space] += site.figures;
    }
    process.analysis.history = {};
    const std::uint64_t delay = process.delay_microseconds + process.analysis.first_microseconds - job_.period.from();
    job_.timeline.add(std::exchange(process.analysis.timeline, {}), delay);
    job_.added.add(std::exchange(process.analysis.added, {}), delay);
  }

 private:
  static void clear_peak(Figures& figures) {
    figures[Figure::peak_bytes] = figures[Figure::peak_blocks] = figures[Figure::peak_variance] = 0;
  }
  static void clear_leaks(Figures& figures) {
    figures[Figure::leaked_bytes] = figures[Figure::leaked_blocks] = figures[Figure::leaked_variance] = 0;
    figures[Figure::grown_bytes] = 0;
  }

  Job& job_;
  tsl::robin_map<std::pair<std::uint64_t, std::uint64_t>, std::size_t, MixedHash> numbers_;
};

// Returns the job's length.
std::uint64_t find_ends(Job& job) {
  const std::uint64_t now = os::microseconds_since_1970();
  std::uint64_t length = 0;
  for (Process& process : job.processes) {
    TraceFile file(process.path);
    process.is_running = process.ending != Ending::exec && file.ending() == Ending::unfinished &&
                         is_running(process.identity.hostname, process.identity.pid, process.identity.start_ticks);
    const std::uint64_t age = process.is_running ? saturating_minus(now, process.identity.start_microseconds) : 0;
    const bool may_have_idled =
        process.seen != nullptr &&
        ((process.ending != Ending::exec && file.ending() == Ending::unfinished) || file.is_detached());
    const std::uint64_t seen_age =
        may_have_idled ? saturating_minus(process.seen->last_microseconds, process.identity.start_microseconds) : 0;
    process.last_microseconds = std::max(
        {last_microseconds(file), file.final_peak().microseconds, std::min(std::max(age, seen_age), trace::max_clock)});
    length = std::max(length, process.delay_microseconds + process.last_microseconds);
  }
  return length;
}

void choose_period(Job& job, const TimeRange& range) {
  const std::uint64_t length = find_ends(job);
  const auto end = static_cast<std::int64_t>(length);
  std::int64_t from = range.from ? range.from->within(job.start_microseconds, length) : 0;
  std::int64_t to = range.to ? range.to->within(job.start_microseconds, length) : end;
  if (range.to && (range.from || to < 0)) to = range.to->within(job.start_microseconds, length, from);
  if (range.region) std::tie(from, to) = find_region(job, *range.region);
  if (range.from && range.to && from > to)
    throw Failure(usage_status, "{} is later than {}", range.from->typed(), range.to->typed());
  job.period.start = std::max<std::int64_t>(from, 0);
  job.period.length = std::max<std::int64_t>(std::min(to, end) - job.period.start, 1);
  job.is_whole = from <= 0 && to >= end;
  std::erase_if(job.processes, [&](const Process& process) {
    return to < 0 || process.delay_microseconds > job.period.to() ||
           process.delay_microseconds + process.last_microseconds < job.period.from();
  });
  if (!job.processes.empty()) return;
  if (range.region) throw Failure(1, "the region lies outside its trace, which is damaged");
  throw Failure(usage_status, "nothing was traced at {}: the traces cover {:.3f} s, from {} to {}",
                (range.from && to >= 0 ? range.from : range.to)->typed(), seconds(length),
                clock_text(job.start_microseconds), clock_text(job.start_microseconds + length));
}

// Fewer where very many processes run side by side.
std::size_t steps_for_history(const Job& job) {
  double alive = 0;
  for (const Process& process : job.processes) {
    alive += job.period.position(process.delay_microseconds + process.last_microseconds, 1) -
             job.period.position(process.delay_microseconds, 1);
  }
  return std::bit_floor(whole(std::clamp(40'000 / std::max(alive, 1.0), 16.0, 512.0)));
}

void read_process(const Job& job, Process& process, CallTree& tree, const Reading& reading, Progress& progress,
                  std::uint64_t others_peak_bytes) {
  TraceFile file(process.path);
  Replay replay(file, tree, [&](std::uint64_t bytes) { progress.advance(bytes); });
  const Observer observer = reading.before ? reading.before(process) : Observer{};
  // The parent's figure may be that of another of its descendants.
  FinalPeak final_peak = file.final_peak();
  if (final_peak.bytes - final_peak.bytes / 50 <= others_peak_bytes) final_peak.bytes = 0;
  const Period period{job.period.start - static_cast<std::int64_t>(process.delay_microseconds), job.period.length};
  Scope scope{period, process.last_microseconds, final_peak, job.history_steps, reading.before ? &observer : nullptr};
  add_sampled(job, process, scope);
  const SeenProcess* const seen =
      job.is_whole && file.ending() == Ending::unfinished && process.ending != Ending::exec ? process.seen : nullptr;
  if (seen != nullptr) scope.final_peak.bytes = std::max(scope.final_peak.bytes, seen->peak_bytes);
  process.analysis = analyse(replay, process.identity, scope);
  if (seen != nullptr) {
    process.analysis.huge_sample.take(seen->sampled_resident_bytes, seen->sampled_huge_bytes);
    process.analysis.peak_huge_bytes = std::max(process.analysis.peak_huge_bytes, seen->sampled_huge_bytes);
  }
  if (process.last_microseconds <= period.to()) process.wait_status = final_peak.wait_status;
  process.analysis.detail_microseconds = checkpoint_microseconds(file);
  if (file.ending() != Ending::unfinished) process.ending = file.ending();
  process.problem = file.problem();
  process.is_detached = file.is_detached();
  for (const auto& [number, module] : file.modules()) {
    if (!module.binary.python_function && !module.binary.generated_start) process.modules.push_back(module);
  }
  if (reading.after) reading.after(process);
}

}  // namespace

std::vector<fs::path> traces_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (entry.path().extension() == trace::extension && !entry.is_directory()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

Job open_job(const std::vector<fs::path>& files, std::vector<NodeRecord> nodes) {
  Job job;
  for (const fs::path& path : files) {
    try {
      const TraceFile file(path);
      job.processes.push_back({path, file.process(), file.final_peak().bytes != 0});
    } catch (const Failure& failure) {
      job.unreadable.emplace_back(failure.what());
    }
  }
  if (job.processes.empty()) throw Failure(1, "{}", fmt::join(job.unreadable, "\nhugefirst: "));
  std::ranges::stable_sort(job.processes, {},
                           [](const Process& process) { return process.identity.start_microseconds; });
  find_execs(job.processes);
  const std::uint64_t start = job.start_microseconds = job.processes.front().identity.start_microseconds;
  for (Process& process : job.processes) {
    process.delay_microseconds = std::min(process.identity.start_microseconds - start, trace::max_clock);
  }
  std::ranges::stable_sort(job.processes, {}, [](const Process& process) { return process.identity.rank; });
  for (NodeRecord& node : nodes) attach_node_record(job, std::move(node));
  return job;
}

void read_events(Job& job, CallTree& tree, const Reading& reading) {
  choose_period(job, reading.range);
  if (reading.keeps_history) job.history_steps = steps_for_history(job);
  std::uint64_t total_bytes = 0;
  for (const Process& process : job.processes) total_bytes += fs::file_size(process.path);
  Progress progress("reading", total_bytes);
  Merger merger(job);
  // Exports number the processes in the order in which they are read.
  std::vector<std::size_t> order(job.processes.size());
  std::iota(order.begin(), order.end(), 0);
  if (!reading.before)
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return job.processes[i].has_final_peak; });
  std::uint64_t exited_peak_bytes = 0;
  for (const std::size_t i : order) {
    Process& process = job.processes[i];
    read_process(job, process, tree, reading, progress, exited_peak_bytes);
    merger.add(i);
    const std::uint64_t peak_bytes = process.analysis.peak_resident_bytes;
    if (!process.has_final_peak) exited_peak_bytes = std::max(exited_peak_bytes, peak_bytes);
    // Only the largest's holders are listed, and those of the processes in the job's peak.
    Process& lesser =
        job.processes[peak_bytes > job.largest().peak_resident_bytes ? std::exchange(job.resident_process, i) : i];
    if (&lesser.analysis != &job.largest() && lesser.analysis.at_job_peak.holdings.empty())
      lesser.analysis.at_highest_moment = {};
  }
  settle_endings(job);
}

std::uint64_t resident_together(const Job& job) {
  double most = 0;
  for (const Timeline::Values& step : job.timeline.steps()) most = std::max(most, step[Timeline::resident]);
  return std::max(whole(most), job.largest().peak_resident_bytes);
}

std::uint64_t added_together(const Job& job) {
  double most = 0, shared = 0;
  for (const Timeline::Values& step : job.added.steps()) most = std::max(most, step[0]);
  for (const Process& process : job.processes) shared = std::max(shared, process.analysis.added_shared_bytes);
  return whole(most + shared);
}

std::vector<std::size_t> runs_of(const Job& job) {
  std::vector<RunMember> members;
  for (const Process& process : job.processes) {
    const ProcessIdentity& identity = process.identity;
    const auto end = [&] {
      if (is_running(identity.hostname, identity.pid, identity.start_ticks)) return UINT64_MAX;
      TraceFile file(process.path);
      return identity.start_microseconds + last_microseconds(file);
    };
    members.push_back({identity.hostname, identity.run, identity.rank, identity.job, identity.pid, identity.parent_pid,
                       identity.start_microseconds, end});
  }
  return number_runs(members);
}

}  // namespace hf::cli

#include "cli/trace/job.hpp"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "cli/failure.hpp"
#include "cli/host_name.hpp"
#include "cli/progress.hpp"
#include "cli/trace/analyser.hpp"
#include "os/machine.hpp"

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
    job_.timeline.add(std::exchange(process.analysis.timeline, {}),
                      process.delay_microseconds + process.analysis.first_microseconds - job_.period.from());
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

bool is_running(const ProcessIdentity& identity) {
  return identity.hostname == host_name() && identity.pid != 0 && identity.start_ticks != 0 &&
         machine::start_ticks(identity.pid) == identity.start_ticks;
}

// Returns the job's length.
std::uint64_t find_ends(Job& job) {
  const std::uint64_t now = os::microseconds_since_1970();
  std::uint64_t length = 0;
  for (Process& process : job.processes) {
    TraceFile file(process.path);
    process.is_running =
        process.ending != Ending::exec && file.ending() == Ending::unfinished && is_running(process.identity);
    const std::uint64_t age = process.is_running ? saturating_minus(now, process.identity.start_microseconds) : 0;
    process.last_microseconds =
        std::max({last_microseconds(file), file.final_peak().microseconds, std::min(age, trace::max_clock)});
    length = std::max(length, process.delay_microseconds + process.last_microseconds);
  }
  return length;
}

void choose_period(Job& job, const TimeRange& range) {
  const std::uint64_t length = find_ends(job);
  const auto end = static_cast<std::int64_t>(length);
  const std::int64_t from = range.from ? range.from->within(job.start_microseconds, length) : 0;
  std::int64_t to = range.to ? range.to->within(job.start_microseconds, length) : end;
  if (range.to && (range.from || to < 0)) to = range.to->within(job.start_microseconds, length, from);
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
  process.analysis =
      analyse(replay, process.identity,
              {period, process.last_microseconds, final_peak, job.history_steps, reading.before ? &observer : nullptr});
  process.analysis.detail_microseconds = checkpoint_microseconds(file);
  if (file.ending() != Ending::unfinished) process.ending = file.ending();
  process.problem = file.problem();
  for (const auto& [number, module] : file.modules()) {
    if (!module.binary.python_function) process.modules.push_back(module);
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

Job open_job(const std::vector<fs::path>& files) {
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
    if (peak_bytes > job.largest().peak_resident_bytes) job.resident_process = i;
  }
}

std::uint64_t resident_together(const Job& job) {
  double most = 0;
  for (const Timeline::Values& step : job.timeline.steps()) most = std::max(most, step[Timeline::resident]);
  return std::max(whole(most), job.largest().peak_resident_bytes);
}

std::size_t count_runs(const Job& job) {
  std::vector<const Process*> by_start;
  for (const Process& process : job.processes) by_start.push_back(&process);
  std::ranges::stable_sort(by_start, {}, &Process::delay_microseconds);
  std::set<std::pair<std::string, std::uint64_t>> known;
  std::set<std::optional<std::uint64_t>> ranks;
  std::size_t runs = 0;
  std::uint64_t end = 0;
  for (const Process* const process : by_start) {
    const ProcessIdentity& identity = process->identity;
    const bool has_parent = known.contains({identity.hostname, identity.parent_pid});
    const bool is_new = known.emplace(identity.hostname, identity.pid).second && !has_parent;
    const bool repeats_rank = !ranks.insert(identity.rank).second;
    if (runs == 0 || (is_new && repeats_rank && process->delay_microseconds >= end)) {
      ranks = {identity.rank};
      ++runs;
    }
    end = std::max(end, process->delay_microseconds + process->analysis.microseconds);
  }
  return runs;
}

}  // namespace hf::cli

#include "cli/job/sampler.hpp"

#include <unistd.h>

#include "cli/common/host_name.hpp"
#include "cli/job/copies.hpp"
#include "core/resident.hpp"
#include "core/trace_format.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::cli {
namespace {

using namespace std::chrono_literals;

// The pause is this many times what a look costs, and a census gets one part in this many of the time.
constexpr int pause_per_look = 500, time_per_census = 300;

// CPU time that a census may save up, and borrow when the job may be at a new peak.
constexpr std::chrono::nanoseconds max_balance = 20ms, max_debt = 100ms;

// The first pages of files that a process maps are its libraries, and say nothing of how it goes on.
constexpr std::uint64_t library_bytes = 8 * MiB;

// A smaller process is not missed in a report.
constexpr std::uint64_t min_untraced_bytes = 4 * MiB;

// These bound the record.
constexpr std::size_t job_points = 512, process_points = 48, max_ended = 256, max_objects = 2048,
                      max_command_bytes = 512;

std::uint64_t system_shared_bytes() { return field_in(read_text("/proc/meminfo"), "Shmem"); }

std::vector<std::string> command_of(const ProcessState& process) {
  std::vector<std::string> words;
  const std::string line = read_text(process.folder + "cmdline");
  for (std::string_view rest = first(line, max_command_bytes); !rest.empty();)
    words.emplace_back(take_until(rest, {"\0", 1}));
  return words;
}

}  // namespace

JobSampler::JobSampler(ProcessTable& table, const Options& options, NodeRecord earlier)
    : table_(table),
      is_traced_(options.is_traced),
      members_(table, options.mark),
      record_(std::move(earlier)),
      cgroup_(static_cast<std::uint64_t>(getpid())),
      balance_(max_balance) {
  record_.hostname = host_name();
  for (const SeenProcess& process : record_.processes)
    highest_peak_bytes_ = std::max(highest_peak_bytes_, process.peak_bytes);
  // A cgroup that is empty now can be trusted with whatever the job does before the first look.
  cgroup_figure_.held_bytes(cgroup_, table_, now_);
  if (record_.peak.is_from_cgroup) cgroup_figure_.trust(cgroup_);
}

JobSampler::Followed& JobSampler::follow(const ProcessState& state, std::uint64_t now) {
  const auto [entry, is_new] = followed_.try_emplace(state.pid);
  Followed& process = entry->second;
  if (!is_new) return process;
  const auto known = std::ranges::find_if(record_.processes, [&](const SeenProcess& seen) {
    return seen.pid == state.pid && seen.start_ticks == state.start_ticks;
  });
  process.index = static_cast<std::size_t>(known - record_.processes.begin());
  if (known == record_.processes.end()) {
    SeenProcess& seen = record_.processes.emplace_back();
    seen.pid = state.pid;
    seen.parent_pid = state.parent_pid;
    seen.start_ticks = state.start_ticks;
    seen.start_microseconds = std::min(microseconds_at_tick(state.start_ticks), now);
  }
  process.state.peak_bytes = record_.processes[process.index].peak_bytes;
  process.state.is_forked = true;
  if (const auto parent = followed_.find(state.parent_pid); state.is_forked && parent != followed_.end())
    process.correction =
        -static_cast<std::int64_t>(std::min(state.anonymous_bytes, parent->second.state.anonymous_bytes));
  return process;
}

void JobSampler::update(Followed& process, const ProcessState& state, std::uint64_t now) {
  SeenProcess& seen = record_.processes[process.index];
  const ProcessState& before = process.state;
  if (state.program != before.program || state.is_forked != before.is_forked) {
    seen.program = state.program;
    seen.command = command_of(state);
    process.is_checked_for_trace = false;
    if (before.is_forked && !state.is_forked) process.correction = 0;
  }
  if (is_traced_ && !state.is_forked && state.resident_bytes() - state.file_bytes >= min_untraced_bytes &&
      !std::exchange(process.is_checked_for_trace, true)) {
    const bool has_trace = read_text(state.folder + "maps").find(trace::extension) != std::string::npos;
    seen.is_untraced = seen.is_untraced || (!has_trace && machine::start_ticks(state.pid) == state.start_ticks);
  }
  if (const auto growth = saturating_minus(state.resident_bytes(), before.resident_bytes()); growth > 4 * MiB) {
    const auto in_files = saturating_minus(state.file_bytes, std::max(before.file_bytes, library_bytes));
    process.held_share = 1 - std::min(static_cast<double>(in_files) / static_cast<double>(growth), 1.0);
  }
  seen.is_forked = state.is_forked;
  seen.last_microseconds = now;
  seen.peak_bytes = std::max(seen.peak_bytes, state.peak_bytes);
  if (is_traced_) seen.resident.add(now, state.resident_bytes(), process_points);
  highest_peak_bytes_ = std::max(highest_peak_bytes_, state.peak_bytes);
  process.state = state;
}

void JobSampler::forget_lesser_processes() {
  std::vector<std::uint64_t> peaks;
  for (const SeenProcess& seen : record_.processes) {
    if (seen.has_ended) peaks.push_back(seen.peak_bytes);
  }
  if (peaks.size() <= max_ended) return;
  const auto rank_of = [&](const SeenProcess& seen) {
    const bool is_in_peak = std::ranges::count(record_.peak.processes, seen.pid, &ProcessShare::pid) != 0;
    return std::tuple(!seen.has_ended, is_in_peak, seen.is_untraced, seen.peak_bytes);
  };
  std::ranges::stable_sort(record_.processes, std::greater(), rank_of);
  while (std::get<0>(rank_of(record_.processes.back())) + std::get<1>(rank_of(record_.processes.back())) == 0 &&
         peaks.size() > max_ended / 2) {
    record_.processes.pop_back();
    peaks.pop_back();
  }
  for (std::size_t i = 0; i < record_.processes.size(); ++i) {
    const auto process = followed_.find(record_.processes[i].pid);
    if (process != followed_.end() && process->second.state.start_ticks == record_.processes[i].start_ticks)
      process->second.index = i;
  }
}

void JobSampler::drop_departed(const std::vector<const ProcessState*>& alive) {
  std::set<std::pair<std::uint64_t, std::uint64_t>> keys;
  for (const ProcessState* const state : alive) keys.emplace(state->pid, state->start_ticks);
  const auto count = std::erase_if(followed_, [&](const auto& entry) {
    const Followed& process = entry.second;
    if (keys.contains({process.state.pid, process.state.start_ticks})) return false;
    record_.processes[process.index].has_ended = true;
    // Its share of pages passes to the others that have them.
    departed_bytes_ += (process.correction < 0 ? process.own_bytes : 0) + process.state.shared_bytes;
    if (!largest_departed_ || process.state.peak_bytes >= largest_departed_->process.state.peak_bytes)
      largest_departed_ = {process, now_};
    return true;
  });
  if (count != 0) forget_lesser_processes();
}

// The most that may have come since the last census without showing in the counters. A fault may copy a page that was
// shared since a fork, and shared memory can grow where no process maps it.
std::uint64_t JobSampler::unseen_bytes(const std::vector<const ProcessState*>& alive) const {
  std::uint64_t bytes = departed_bytes_;
  for (const ProcessState* const state : alive) {
    const Followed& process = followed_.at(state->pid);
    bytes += std::min((state->faults - process.faults_at_census) * page_bytes,
                      static_cast<std::uint64_t>(std::max<std::int64_t>(-process.correction, 0)));
  }
  const std::uint64_t shared = system_shared_bytes();
  return bytes + std::max(shared, system_shared_bytes_) - std::min(shared, system_shared_bytes_);
}

void JobSampler::take_census(const std::vector<const ProcessState*>& alive) {
  has_census_ = true;
  counted_at_ = std::chrono::steady_clock::now();
  departed_bytes_ = 0;
  system_shared_bytes_ = system_shared_bytes();
  choose_cgroup(alive);
  std::map<std::uint64_t, std::vector<Span>> written;
  for (const ProcessState* const state : alive) {
    Followed& process = followed_.at(state->pid);
    process.faults_at_census = state->faults;
    auto count = census_.add(*state);
    if (!count) continue;
    process.state.anonymous_bytes = saturating_minus(count->anonymous_bytes, state->hugetlb_bytes);
    process.correction = static_cast<std::int64_t>(count->own_bytes - count->anonymous_bytes);
    if (state->is_forked) written[state->pid] = std::move(count->written);
    SeenProcess& seen = record_.processes[process.index];
    HighestSample sample{seen.sampled_resident_bytes, seen.sampled_huge_bytes};
    if (!machine::hides_huge_pages()) sample.take(count->resident_bytes, count->huge_bytes);
    std::tie(seen.sampled_resident_bytes, seen.sampled_huge_bytes) =
        std::pair(sample.resident_bytes, sample.huge_bytes);
  }
  // The pages of one that has ended meanwhile may have been counted again in those that came after it.
  for (auto& [pid, process] : followed_) {
    if (process.correction >= 0 || machine::start_ticks(pid) == process.state.start_ticks) continue;
    process.correction = -static_cast<std::int64_t>(process.state.anonymous_bytes);
    has_census_ = false;
  }
  objects_ = census_.finish();
  now_.shared_bytes = now_.shared_huge_bytes = now_.file_bytes = 0;
  for (const MappedObject& object : objects_) {
    (object.is_file ? now_.file_bytes : now_.shared_bytes) += object.bytes;
    now_.shared_huge_bytes += object.huge_bytes;
  }
  std::erase_if(objects_, [&](const MappedObject& object) { return object.bytes < (object.is_file ? MiB : 64 * KiB); });
  objects_.resize(std::min(objects_.size(), max_objects));
  add_up(alive);
  if (!is_traced_ || now_.bytes < record_.peak.bytes - record_.peak.bytes / 16) return;
  copies_.clear();
  for (const auto& [pid, spans] : written) {
    // If its parent has gone, a sibling has the same pages.
    const auto parent_of = [&](const Followed& process) { return record_.processes[process.index].parent_pid; };
    const Followed& child = followed_.at(pid);
    auto other = followed_.find(parent_of(child));
    if (other == followed_.end()) {
      other = std::ranges::find_if(followed_, [&](const auto& each) {
        return &each.second != &child && each.second.state.is_forked && parent_of(each.second) == parent_of(child);
      });
    }
    if (other != followed_.end()) copies_[pid] = find_copies(child.state, other->second.state, spans);
  }
}

// That of the largest process, since a job may have been started through a command that makes one.
void JobSampler::choose_cgroup(const std::vector<const ProcessState*>& alive) {
  cgroup_ = Cgroup((*std::ranges::max_element(alive, {}, &ProcessState::anonymous_bytes))->pid);
  static const std::uint64_t machine_bytes = field_in(read_text("/proc/meminfo"), "MemTotal");
  if (cgroup_.folder().empty() && record_.limit_bytes != 0) return;
  record_.has_cgroup_limit = cgroup_.limit_bytes() < machine_bytes;
  record_.limit_bytes = std::min(cgroup_.limit_bytes(), machine_bytes);
}

void JobSampler::add_up(const std::vector<const ProcessState*>& alive) {
  now_.private_bytes = now_.page_table_bytes = 0;
  now_.processes.clear();
  std::uint64_t hugetlb_bytes = 0;
  for (const ProcessState* const each : alive) {
    Followed& process = followed_.at(each->pid);
    const ProcessState& state = process.state;
    process.own_bytes = static_cast<std::uint64_t>(std::max<std::int64_t>(
        static_cast<std::int64_t>(state.anonymous_bytes + state.hugetlb_bytes) + process.correction, 0));
    now_.private_bytes += process.own_bytes;
    now_.page_table_bytes += state.page_table_bytes;
    now_.processes.push_back({state.pid, state.start_ticks, process.own_bytes, {}});
    hugetlb_bytes += state.hugetlb_bytes;
  }
  now_.bytes = now_.private_bytes + now_.shared_bytes + now_.page_table_bytes;
  // A cgroup has no charge for hugetlb pages.
  const auto figure = hugetlb_bytes == 0 ? cgroup_figure_.held_bytes(cgroup_, table_, now_) : std::nullopt;
  now_.is_from_cgroup = figure.has_value();
  now_.bytes = figure.value_or(now_.bytes);
}

// The latest of the highest moments stands for the peak, since a census may have come only after the rise.
void JobSampler::consider(const JobMoment& moment) {
  record_.held.add(moment.microseconds, moment.bytes, job_points);
  JobMoment& peak = record_.peak;
  // After a kill the others soon fill the limit again, and no longer show what the job died of.
  const bool has_lost_one = std::ranges::any_of(peak.processes, [&](const ProcessShare& process) {
    return process.bytes > peak.bytes / 64 &&
           std::ranges::count(moment.processes, process.pid, &ProcessShare::pid) == 0;
  });
  if (moment.bytes < (has_lost_one ? peak.bytes + peak.bytes / 32 : peak.bytes - peak.bytes / 64)) return;
  const std::uint64_t bytes = std::max(peak.bytes, moment.bytes);
  peak = moment;
  peak.bytes = bytes;
  peak.objects = objects_;
  for (ProcessShare& process : peak.processes) {
    if (const auto copies = copies_.find(process.pid); copies != copies_.end()) process.copies = copies->second;
  }
}

// For a peak of one process that no look has seen. It may have mapped the job's shared memory, which is counted
// already, and lost it again, as every process does when another collapses those pages.
void JobSampler::consider_with_more(JobMoment moment, const ProcessState& state, std::uint64_t bytes) {
  bytes = saturating_minus(bytes, saturating_minus(moment.shared_bytes, state.shared_bytes));
  if (moment.is_from_cgroup) bytes = std::min(bytes, saturating_minus(cgroup_.limit_bytes(), moment.bytes));
  moment.bytes += bytes;
  moment.private_bytes += bytes;
  for (ProcessShare& process : moment.processes) process.bytes += process.pid == state.pid ? bytes : 0;
  consider(moment);
}

std::chrono::nanoseconds JobSampler::look() {
  const auto cpu_time = os::cpu_time_of_thread();
  const auto clock = std::chrono::steady_clock::now();
  const std::uint64_t now = os::microseconds_since_1970(), peak_before = record_.peak.bytes;
  balance_ = std::min(balance_ + (clock - std::exchange(looked_at_, clock)) / time_per_census, max_balance);
  const std::vector<const ProcessState*> alive = members_.look();
  drop_departed(alive);

  // The kernel keeps each process's peak, so one that came and went between two looks is not lost.
  JobMoment before = now_;
  std::uint64_t brief_bytes = 0, brief_pid = 0, own_fall = 0;
  for (const ProcessState* const state : alive) {
    Followed& process = follow(*state, now);
    const std::uint64_t above = saturating_minus(state->peak_bytes, state->resident_bytes());
    const auto held = static_cast<std::uint64_t>(process.held_share * static_cast<double>(above));
    if (state->peak_bytes > process.state.peak_bytes && held > brief_bytes)
      std::tie(brief_bytes, brief_pid, own_fall) = std::tuple(held, state->pid, process.own_bytes);
    update(process, *state, now);
  }
  now_.microseconds = now;
  add_up(alive);

  const std::uint64_t unseen = alive.empty() ? 0 : unseen_bytes(alive);
  const bool may_be_at_peak = now_.bytes + unseen > peak_before + peak_before / 16 && unseen > now_.bytes / 16;
  // Memory turns huge with no change in any counter.
  const bool may_have_turned_huge = balance_ == max_balance && clock - counted_at_ > (clock - began_) / 4;
  const bool has_changed =
      !has_census_ || may_have_turned_huge || unseen > now_.bytes / 64 || now_.bytes > peak_before + peak_before / 64;
  const auto cost = os::cpu_time_of_thread() - cpu_time;
  if (!alive.empty() && ((has_changed && balance_ > 0ns) || (may_be_at_peak && balance_ > -max_debt)))
    take_census(alive);

  if (brief_bytes > MiB) {
    // With the others as they were at their lower.
    const std::uint64_t own = followed_.at(brief_pid).own_bytes;
    const std::uint64_t risen = saturating_minus(now_.bytes + own_fall, before.bytes + own);
    JobMoment brief = now_;
    brief.microseconds = before.microseconds != 0 ? before.microseconds + (now - before.microseconds) / 2 : now;
    consider_with_more(std::move(brief), followed_.at(brief_pid).state, saturating_minus(brief_bytes, risen));
  }
  consider(now_);

  // A peak can rise by a sixteenth only so often, so finding one is free, and the next look comes soon.
  const bool is_rising = record_.peak.bytes > peak_before + std::max(peak_before / 16, MiB);
  const auto whole_cost = os::cpu_time_of_thread() - cpu_time;
  if (!is_rising) balance_ -= whole_cost - cost;
  // One look may have cost more for new processes.
  const auto usual_cost = std::min(cost, std::exchange(last_cost_, cost));
  if (is_rising) return std::max<std::chrono::nanoseconds>(10ms, 10 * whole_cost);
  return std::max<std::chrono::nanoseconds>(
      std::clamp<std::chrono::nanoseconds>((clock - began_) / 20, 20ms, 250ms),
      std::min<std::chrono::nanoseconds>(pause_per_look * usual_cost, clock - began_));
}

void JobSampler::note_final_peak(std::uint64_t bytes) {
  if (!largest_departed_ || bytes <= highest_peak_bytes_) return;
  auto [process, moment] = *largest_departed_;
  const auto growth = static_cast<double>(saturating_minus(bytes, process.state.resident_bytes()));
  highest_peak_bytes_ = bytes;
  // In the place of the look that found it gone.
  const Series::Point last = record_.held.points.back();
  if (last.microseconds > moment.microseconds) record_.held.points.pop_back();
  consider_with_more(std::move(moment), process.state, static_cast<std::uint64_t>(process.held_share * growth));
  record_.held.add(last.microseconds, last.bytes, job_points);
}

void JobSampler::note_out_of_memory() {
  JobMoment& peak = record_.peak;
  if (!peak.is_from_cgroup || cgroup_.own_limit_bytes() != record_.limit_bytes || peak.bytes >= record_.limit_bytes)
    return;
  peak.private_bytes += record_.limit_bytes - peak.bytes;
  std::ranges::max_element(record_.held.points, {}, &Series::Point::bytes)->bytes = peak.bytes = record_.limit_bytes;
}

}  // namespace hf::cli

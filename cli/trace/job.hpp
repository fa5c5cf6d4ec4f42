// The traces of many processes, as one job.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "cli/trace/analysis.hpp"
#include "cli/trace/moment.hpp"

namespace hf::cli {

struct Process {
  std::filesystem::path path;
  ProcessIdentity identity;
  bool has_final_peak = false;
  Ending ending = Ending::unfinished;
  std::string problem{};
  std::uint64_t delay_microseconds = 0;  // After the job's start.
  std::uint64_t last_microseconds = 0;   // After its own. For one that is running, that is now.
  bool is_running = false, is_detached = false;
  std::optional<int> wait_status{};  // If another process has seen how an unfinished one ended.
  const NodeRecord* node = nullptr;
  const SeenProcess* seen = nullptr;
  std::vector<Module> modules{};
  Analysis analysis{};  // Without its sites and timeline, which are the job's.
};

// A child of a traced process that has been killed, and has no trace.
struct LostChild {
  std::size_t parent;
  ChildEnding ending;
};

struct Job {
  std::vector<Process> processes;  // By rank, then by start.
  std::vector<std::shared_ptr<const NodeRecord>> nodes;
  std::vector<LostChild> lost_children;
  std::vector<std::string> unreadable, notes;

  std::uint64_t start_microseconds = 0;  // Since 1970.
  Period period;                         // As a process that began with the job sees it.
  bool is_whole = true;                  // Whether that is all of its time.
  std::size_t history_steps = 0;

  // Sums, but for the peak figures. Those are of the one process whose peak in the space is highest.
  std::vector<Site> sites;
  PerTracedSpace<Figures> totals{};
  PerTracedSpace<std::size_t> peak_process{};
  std::size_t resident_process = 0;  // Whose resident peak is highest.
  Timeline timeline, added;

  const Analysis& largest() const { return processes[resident_process].analysis; }
};

struct Reading {
  TimeRange range{};
  bool keeps_history = false;
  // Gives an observer for a process's events. With it, the processes are read in their order.
  std::function<Observer(const Process&)> before{};
  std::function<void(const Process&)> after{};  // While it still has its sites, timeline and history.
};

// The traces in a folder and in those below it, in order.
std::vector<std::filesystem::path> traces_in(const std::filesystem::path& folder);

// Finds the processes, and reads no event. Keeps those of the records that know one of them. Throws a Failure if none
// of the files can be read.
Job open_job(const std::vector<std::filesystem::path>& files, std::vector<NodeRecord> nodes = {});

// Leaves out the processes that were not there in the range. Shows its progress on a terminal.
void read_events(Job& job, CallTree& tree, const Reading& reading = {});

// The most that the processes had resident at one time, with what they share counted in each.
std::uint64_t resident_together(const Job& job);

// The most that they had allocated at one time, on top of what they had when the period began. Several of them may map
// the same shared memory, so that counts for the one with the most.
std::uint64_t added_together(const Job& job);

// The run of each process, counted from 0.
std::vector<std::size_t> runs_of(const Job& job);

inline Job read_job(const std::vector<std::filesystem::path>& files, CallTree& tree, const Reading& reading = {}) {
  Job job = open_job(files);
  read_events(job, tree, reading);
  return job;
}

}  // namespace hf::cli

// The traces of many processes, as one job.
#pragma once

#include <filesystem>
#include <vector>

#include "cli/trace/analysis.hpp"

namespace hf::cli {

struct Process {
  std::filesystem::path path;
  ProcessIdentity identity;
  bool has_final_peak = false;
  Ending ending = Ending::unfinished;
  std::string problem{};
  std::uint64_t delay_microseconds = 0;  // After the job's start.
  std::vector<Module> modules{};
  Analysis analysis{};  // Without its sites and timeline, which are the job's.
};

struct Job {
  std::vector<Process> processes;  // By rank, then by start.
  std::vector<std::string> unreadable;

  // Sums, but for the peak figures. Those are of the one process whose peak in the space is highest.
  std::vector<Site> sites;
  PerTracedSpace<Figures> totals{};
  PerTracedSpace<std::size_t> peak_process{};
  std::size_t resident_process = 0;  // Whose resident peak is highest.
  Timeline timeline;

  const Analysis& largest() const { return processes[resident_process].analysis; }
};

// For exports: gives an observer for a process's events, and hears when they have all been read.
struct JobObserver {
  std::function<Observer(const Process&)> before;
  std::function<void(const Process&)> after;
};

// The traces in a folder and in those below it, in order.
std::vector<std::filesystem::path> traces_in(const std::filesystem::path& folder);

// Finds the processes, and reads no event. Throws a Failure if none of the files can be read.
Job open_job(const std::vector<std::filesystem::path>& files);

// Shows its progress on a terminal.
void read_events(Job& job, CallTree& tree, const JobObserver* observer = nullptr);

// The most that the processes had resident at one time, with what they share counted in each.
std::uint64_t resident_together(const Job& job);

// How often a stranger began after all before it had ended, as when a folder is used twice.
std::size_t count_runs(const Job& job);

inline Job read_job(const std::vector<std::filesystem::path>& files, CallTree& tree) {
  Job job = open_job(files);
  read_events(job, tree);
  return job;
}

}  // namespace hf::cli

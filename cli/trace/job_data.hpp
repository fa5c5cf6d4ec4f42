// What is known of a job and its processes. cli/trace/job.hpp fills it in.
#pragma once

#include <filesystem>
#include <memory>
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

}  // namespace hf::cli

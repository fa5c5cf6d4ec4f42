// The traces of many processes, as one job.
#pragma once

#include <filesystem>
#include <vector>

#include "cli/trace/job_data.hpp"
#include "cli/trace/moment.hpp"

namespace hf::cli {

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

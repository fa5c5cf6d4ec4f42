// Which processes make up a job: those that were named, and their descendants.
#pragma once

#include <map>
#include <set>

#include "cli/job/process_table.hpp"

namespace hf::cli {

class JobMembers {
 public:
  // A daemon may have lost its parent before it is first seen. It is known by `mark`, a text in its environment.
  JobMembers(ProcessTable& table, std::string mark) : table_(table), mark_(std::move(mark)) {}

  void follow(std::uint64_t pid);

  // Those that are alive, the oldest first.
  std::vector<const ProcessState*> look();

 private:
  void find_new();
  bool has_mark(const ProcessState& process) const;
  bool is_borrowing_memory(const ProcessState& process) const;

  ProcessTable& table_;
  std::string mark_, last_pid_;
  std::map<std::uint64_t, std::uint64_t> start_ticks_;  // Of the members.
  std::map<std::uint64_t, std::uint64_t> parents_;      // Of all other processes.
  std::uint64_t first_ticks_ = UINT64_MAX;
};

}  // namespace hf::cli

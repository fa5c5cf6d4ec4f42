// Telling apart the runs that have written to one folder.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/launcher.hpp"

namespace hf::cli {

struct RunMember {
  std::string hostname;
  std::string mark;  // Of the command that started it, after those of any commands around that.
  std::optional<std::uint64_t> rank;
  BatchJob job;
  std::uint64_t pid = 0, parent_pid = 0;  // Without these or a mark it starts no run.
  std::uint64_t start_microseconds = 0;
  std::function<std::uint64_t()> end_microseconds;  // It may be slow.
};

// The run of each, counted from 0. A process is in its parent's, and in that of others with its mark. Any other starts
// a new one if the latest has had its rank, step and task already, and has ended or was another command's on its host.
std::vector<std::size_t> number_runs(std::span<const RunMember> members);

}  // namespace hf::cli

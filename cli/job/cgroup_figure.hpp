// Decides whether a cgroup's figure is the job's. It is the better one, since it also has what no process shows, such
// as the rest of a partly freed huge page. But the same may be someone else's, such as a file that they left in tmpfs.
#pragma once

#include <optional>

#include "cli/job/cgroup.hpp"
#include "cli/job/node_record.hpp"
#include "cli/job/process_table.hpp"

namespace hf::cli {

class CgroupFigure {
 public:
  // Starts out trusting the figure of that cgroup, as an earlier sampler did.
  void trust(const Cgroup& cgroup) { trusted_folder_ = cgroup.folder(); }

  // `counted` is the job by its processes' figures.
  std::optional<std::uint64_t> held_bytes(const Cgroup& cgroup, ProcessTable& table, const JobMoment& counted);

 private:
  // Of the cgroup whose figure has agreed with the count, with no stranger in it then or since.
  std::string trusted_folder_;
};

}  // namespace hf::cli

// The processes that run with HUGEFIRST_LIVE=1, as far as this user may read them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/job/sampler.hpp"
#include "core/statistics.hpp"

namespace hf::cli {

struct LiveSpace {
  std::string policy;
  PerCounter<std::uint64_t> counts{};
  std::uint64_t budget_used_bytes = 0, budget_limit_bytes = 0;  // The limit is 0 where there is none.
  std::optional<double> huge_share;                             // By the kernel's word, so never for a device.
};

struct LiveProcess {
  std::uint64_t pid = 0;
  std::optional<std::uint64_t> rank;
  std::string program;
  std::uint64_t resident_bytes = 0;
  ResidentPeak peak;
  std::uint64_t job_peak_bytes = 0;  // If `hugefirst run` has noted that in this process.
  PerSpace<LiveSpace> spaces{};
  std::uint64_t mapped_bytes = 0, mapped_peak_bytes = 0;  // What it has mapped outside malloc, if it follows that.
  std::optional<double> mapped_huge_share;
};

// The largest first.
std::vector<LiveProcess> find_live_processes();

// What they and their descendants hold together, with each page counted once.
struct LiveNode {
  std::uint64_t bytes = 0, peak_bytes = 0, shared_bytes = 0, shared_huge_bytes = 0, page_table_bytes = 0;
};

class LiveSampler {
 public:
  LiveNode look(const std::vector<LiveProcess>& processes);

 private:
  ProcessTable table_;
  JobSampler sampler_{table_, {}};
};

}  // namespace hf::cli

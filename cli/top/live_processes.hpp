// The processes that run with HUGEFIRST_LIVE=1, as far as this user may read them.
#pragma once

#include <optional>
#include <string>
#include <vector>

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
  PerSpace<LiveSpace> spaces{};
  std::uint64_t mapped_bytes = 0, mapped_peak_bytes = 0;  // What it has mapped outside malloc, if it follows that.
  std::optional<double> mapped_huge_share;
};

// The largest first.
std::vector<LiveProcess> find_live_processes();

}  // namespace hf::cli

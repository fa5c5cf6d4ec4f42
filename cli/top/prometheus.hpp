#pragma once

#include "cli/top/live_processes.hpp"

namespace hf::cli {

// In Prometheus's text format.
std::string prometheus_text(const LiveNode& node, const std::vector<LiveProcess>& processes);

}  // namespace hf::cli

// hugefirst run
#pragma once

#include <map>
#include <string>

#include "cli/launch/child.hpp"
#include "core/options.hpp"

namespace hf::cli {

struct RunArguments {
  std::map<const Option*, std::string> options;  // Those given as flags.
  bool is_quiet = false;
  Command command;
};

// "--device-limit" for DEVICE_LIMIT.
std::string flag_for(const Option& option);

[[noreturn]] void run(const RunArguments& arguments);

struct TraceArguments {
  std::string folder = "hugefirst-traces", sample, limit, hooks;
  Command command;
};

// hugefirst trace
[[noreturn]] void observe(const TraceArguments& arguments);

}  // namespace hf::cli

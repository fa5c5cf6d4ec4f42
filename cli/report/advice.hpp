// Settings that the trace gives reason to try.
#pragma once

#include <string>
#include <vector>

#include "cli/trace/job.hpp"

namespace hf::cli {

struct Advice {
  std::string_view kind;
  std::string finding, setting;
  Space space;
  Figure figure;  // That picks the sites behind it.
};

std::vector<Advice> advise(const Job& job);

// For a request that ran out of memory. The limit and the setting are empty where none is known.
struct Remedy {
  std::string_view limit;
  std::string cause, setting;
  bool is_fragmentation = false;
};

Remedy remedy_for(const OutOfMemory& shortage);

}  // namespace hf::cli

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

}  // namespace hf::cli

// hugefirst tune
#pragma once

#include <chrono>

#include "cli/launch/child.hpp"
#include "core/size.hpp"

namespace hf::cli {

struct TuneArguments {
  std::chrono::milliseconds budget = std::chrono::minutes(3);
  Amount extra_memory{250'000, Amount::Unit::millionths};
  std::size_t max_rounds = 10;
  Command command;
};

int tune(const TuneArguments& arguments);

}  // namespace hf::cli

// hugefirst top
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace hf::cli {

struct TopArguments {
  bool is_once = false, is_prometheus = false;
  std::optional<std::chrono::milliseconds> interval;
  std::string output;
};

int top(const TopArguments& arguments);

}  // namespace hf::cli

// hugefirst trace --pid
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace hf::cli {

struct AttachArguments {
  std::uint64_t pid = 0;
  std::optional<std::chrono::milliseconds> duration;
};

// Traces a running process and its descendants. Returns the exit status.
int attach(const AttachArguments& arguments, const std::string& folder);

}  // namespace hf::cli

// The conditions of --fail-if, such as "device.peak>20G".
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/trace/job.hpp"

namespace hf::cli {

class Condition {
 public:
  // Throws a Failure that says what is accepted.
  explicit Condition(std::string_view text);

  // A line for each space in which it holds.
  std::vector<std::string> breaches(const Job& job) const;

  // If it is about the peak, and cannot see much of the process.
  std::optional<std::string> warning(const Job& job) const;

 private:
  std::string text_;
  std::optional<Space> space_;
  bool is_resident_ = false;
  bool is_job_ = false;  // Then a process's own peak, which has its mapped files, does not count.
  Figure figure_ = Figure::peak_bytes;
  std::uint64_t least_bytes_ = 0;
};

}  // namespace hf::cli

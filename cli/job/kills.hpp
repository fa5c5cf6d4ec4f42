// When the kernel has killed a process for lack of memory. It counts those kills, and does not say whose they were.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "os/machine.hpp"

namespace hf::cli {

// Whether a process that was last seen at `end`, and may have died by SIGKILL, was among them. A large one takes
// seconds to go.
inline bool is_near_a_kill(std::span<const std::uint64_t> kills, std::uint64_t end) {
  return std::ranges::any_of(kills,
                             [&](std::uint64_t kill) { return kill < end + 6'000'000 && end < kill + 30'000'000; });
}

class KillWatch {
 public:
  void look() {
    constexpr std::size_t max_kept = 64;
    const auto count = machine::out_of_memory_kills();
    if (count > std::exchange(count_, count)) microseconds_.push_back(os::microseconds_since_1970());
    if (microseconds_.size() > max_kept) microseconds_.erase(microseconds_.begin());
  }

  // Since 1970.
  const std::vector<std::uint64_t>& microseconds() const { return microseconds_; }

 private:
  std::optional<std::uint64_t> count_ = machine::out_of_memory_kills();
  std::vector<std::uint64_t> microseconds_;
};

}  // namespace hf::cli

// When a process writes a draft of its statistics, in case it is killed.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/size.hpp"

namespace hf {

class DraftSchedule {
 public:
  // A folder on the node can take many. A shared file system gets few, and none from a process that stays small.
  enum class Place { node, anywhere };

  // Times are in microseconds.
  void restart(std::uint64_t bytes, std::uint64_t now) noexcept {
    drafted_bytes_ = bytes;
    began_ = drafted_at_ = now;
    has_grown_ = false;
  }

  // It is due when the process has grown, and after that ever more rarely.
  bool takes_turn(Place place, std::uint64_t bytes, std::uint64_t now) noexcept {
    constexpr std::uint64_t second = 1'000'000;
    const bool is_near = place == Place::node;
    const std::uint64_t step = is_near ? std::max(drafted_bytes_ / 32, MiB) : std::max(drafted_bytes_ / 4, 16 * MiB);
    const std::uint64_t pause = is_near ? second : std::clamp((now - began_) / 2, 5 * second, 600 * second);
    if (bytes < drafted_bytes_ + step && (!has_grown_ || now - drafted_at_ < pause)) return false;
    drafted_bytes_ = bytes;
    drafted_at_ = now;
    return has_grown_ = true;
  }

 private:
  std::uint64_t drafted_bytes_ = 0, began_ = 0, drafted_at_ = 0;
  bool has_grown_ = false;
};

}  // namespace hf

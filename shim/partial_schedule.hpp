// When a process that no command watches rewrites its statistics file, in case it is killed.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/size.hpp"

namespace hf {

// The file may be on a shared file system, so it is seldom written, and never by a process that stays small.
class PartialSchedule {
 public:
  // Times are in microseconds.
  void restart(std::uint64_t bytes, std::uint64_t now) noexcept {
    written_bytes_ = bytes;
    began_ = written_at_ = now;
    has_grown_ = false;
  }

  // It is due when the process has grown, and after that ever more rarely.
  bool takes_turn(std::uint64_t bytes, std::uint64_t now) noexcept {
    constexpr std::uint64_t second = 1'000'000;
    const std::uint64_t step = std::max(written_bytes_ / 4, 16 * MiB);
    const std::uint64_t pause = std::clamp((now - began_) / 2, 5 * second, 600 * second);
    if (bytes < written_bytes_ + step && (!has_grown_ || now - written_at_ < pause)) return false;
    written_bytes_ = bytes;
    written_at_ = now;
    return has_grown_ = true;
  }

 private:
  std::uint64_t written_bytes_ = 0, began_ = 0, written_at_ = 0;
  bool has_grown_ = false;
};

}  // namespace hf

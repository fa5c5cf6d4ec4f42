// Bytes over time in a bounded number of steps. Each step keeps its highest value, so no peak is smoothed away.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace hf::cli {

class Timeline {
 public:
  // The four spaces come first.
  static constexpr std::array<std::string_view, 6> series = {"host", "device", "pinned", "mapped", "resident", "huge"};
  static constexpr std::size_t resident = 4, huge = 5, max_steps = 1024;
  using Values = std::array<double, series.size()>;

  void advance(std::uint64_t microseconds) {
    while (microseconds >= steps_.size() * step_microseconds_) {
      if (steps_.size() == max_steps) {
        for (std::size_t i = 0; i < max_steps / 2; ++i) steps_[i] = higher(steps_[2 * i], steps_[2 * i + 1]);
        steps_.resize(max_steps / 2);
        step_microseconds_ *= 2;
      }
      steps_.push_back(now_);
    }
  }

  void set(std::size_t which, double bytes) {
    now_[which] = bytes;
    steps_.back()[which] = std::max(steps_.back()[which], bytes);
  }

  // From the present values.
  void restart() {
    steps_.assign(1, now_);
    step_microseconds_ = Timeline().step_microseconds_;
  }

  // Adds another, which began this much later.
  void add(const Timeline& other, std::uint64_t delay_microseconds) {
    advance(delay_microseconds + other.steps_.size() * other.step_microseconds_ - 1);
    std::vector<Values> added(steps_.size());
    for (std::size_t i = 0; i < other.steps_.size(); ++i) {
      const std::uint64_t start = delay_microseconds + i * other.step_microseconds_;
      for (auto at = start / step_microseconds_; at * step_microseconds_ < start + other.step_microseconds_; ++at) {
        added[at] = higher(added[at], other.steps_[i]);
      }
    }
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      std::ranges::transform(steps_[at], added[at], steps_[at].begin(), std::plus());
    }
  }

  const std::vector<Values>& steps() const { return steps_; }
  std::uint64_t step_microseconds() const { return step_microseconds_; }

 private:
  static Values higher(Values a, const Values& b) {
    std::ranges::transform(a, b, a.begin(), std::ranges::max);
    return a;
  }

  std::vector<Values> steps_{Values{}};
  std::uint64_t step_microseconds_ = 16;
  Values now_{};
};

}  // namespace hf::cli

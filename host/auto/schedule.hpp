// When the helper looks, purges, mends, naps and ends. It is told the time, and does none of these itself.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "host/auto/fills.hpp"

namespace hf::helper {

class Schedule {
 public:
  using Time = std::chrono::nanoseconds;

  static constexpr Time shortest_nap = std::chrono::microseconds(30);
  static constexpr Time longest_nap_among_faults = std::chrono::milliseconds(2);
  static constexpr Time longest_nap = std::chrono::milliseconds(100);
  static constexpr Time thorough_gap = std::chrono::milliseconds(2);
  static constexpr Time first_mending_gap = std::chrono::milliseconds(250);
  static constexpr Time idle_memory_life = std::chrono::seconds(2), idle_life = std::chrono::seconds(10);

  explicit Schedule(Time now) noexcept : last_news_(now), last_fault_(now), last_thorough_(now), last_purge_(now) {}

  // A new block, or progress in one.
  void note_news(Time now) noexcept { last_news_ = now; }

  // The process has had a page fault.
  void note_fault(Time now) noexcept { last_fault_ = now; }

  // A thorough look can find something only after a fault.
  fills::Look next_look(Time now) noexcept {
    if (last_fault_ <= last_thorough_ || now - last_thorough_ <= thorough_gap) return fills::Look::quick;
    last_thorough_ = now;
    return fills::Look::thorough;
  }

  bool takes_turn_to_purge(Time now) noexcept {
    if (now - last_purge_ <= idle_memory_life) return false;
    last_purge_ = now;
    return true;
  }

  // Huge pages are mended soon after a fork, and then ever more rarely while a child still shares some.
  void note_fork(Time now) noexcept {
    mending_gap_ = first_mending_gap;
    if (!next_mending_) next_mending_ = now + mending_gap_;
  }
  bool is_time_to_mend(Time now) const noexcept { return next_mending_ && now >= *next_mending_; }
  void note_mending(Time now, Time busy, bool is_unfinished) noexcept {
    mending_gap_ = std::min(2 * mending_gap_, idle_life);
    next_mending_ = is_unfinished ? std::optional(now + std::max(mending_gap_, 50 * busy)) : std::nullopt;
  }

  bool is_in_a_hurry(Time now) const noexcept { return now - last_news_ <= longest_nap_among_faults; }

  bool has_been_idle(Time now, bool has_fills) const noexcept {
    return !next_mending_ && now - std::max(last_news_, has_fills ? last_fault_ : last_news_) > idle_life;
  }

  // Longer as news grow old, and long enough that looking, which took `busy`, is a fifth of the time at most.
  Time nap(Time now, Time busy, bool has_fills) const noexcept {
    if (!has_fills) return longest_nap;
    const Time limit = std::clamp((now - last_fault_) / 8, longest_nap_among_faults, longest_nap);
    return std::min(std::max(std::clamp((now - last_news_) / 8, shortest_nap, limit), 4 * busy), longest_nap);
  }

 private:
  Time last_news_, last_fault_, last_thorough_, last_purge_, mending_gap_{};
  std::optional<Time> next_mending_;
};

}  // namespace hf::helper

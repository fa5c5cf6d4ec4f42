// When the background thread does each of its jobs, naps and ends. It is told the time, and does none of these itself.
#pragma once

#include <algorithm>
#include <optional>

#include <utility>
#include "host/density/tuning.hpp"

namespace hf::background {

namespace tuning = density::tuning;

class Schedule {
 public:
  using Time = tuning::Time;
  static constexpr Time longest_nap = std::chrono::milliseconds(100);

  explicit Schedule(Time now) noexcept : last_news_(now), last_fault_(now), last_purge_(now), asleep_since_(now) {}

  // There is new memory, which the program is likely to fill now.
  void note_news(Time now) noexcept {
    last_news_ = last_fault_ = now;
    next_look_ = std::min(next_look_, now + tuning::shortest_nap);
  }

  bool is_time_to_look(Time now) const noexcept { return now >= next_look_; }

  // A look finds something only after a page fault. `busy` is CPU time, or a loaded machine would make it rest.
  void note_look(Time now, Time busy, bool has_seen_faults, bool has_advised) noexcept {
    if (has_seen_faults) last_fault_ = now;
    if (has_advised) last_advice_ = last_news_ = now;
    const Time by_age =
        std::max(std::clamp((now - last_news_) / 8, tuning::shortest_nap, tuning::longest_nap_among_faults),
                 (now - last_fault_) / 8);
    const bool is_eager = is_in_a_fill(now) || now - last_news_ < tuning::longest_nap_among_faults;
    next_look_ = now + std::min(std::max(by_age, (is_eager ? tuning::rest_in_fill : tuning::rest_otherwise) * busy),
                                longest_nap);
  }

  bool takes_turn_to_purge(Time now) noexcept {
    if (now - last_purge_ <= tuning::idle_life) return false;
    last_purge_ = now;
    return true;
  }

  // Given the CPU time of the program's threads: whether they have slept for so long that this much should go back.
  bool has_slept(Time now, Time cpu_time, std::size_t held_bytes) noexcept {
    // A runtime's own threads may wake now and then.
    if ((cpu_time - std::exchange(last_cpu_time_, cpu_time)) * 16 > now - std::exchange(last_sleep_check_, now))
      asleep_since_ = now;
    return now - asleep_since_ > std::max<Time>(tuning::shortest_sleep,
                                                static_cast<Time::rep>(held_bytes / MiB) * tuning::sleep_per_mebibyte);
  }

  // Collapsing stalls the program's faults, so it gets little time while a fill goes on.
  bool is_time_to_collapse(Time now) const noexcept { return now >= next_collapse_; }
  void note_collapsing(Time now, Time busy, bool has_more, bool has_idle_core) noexcept {
    const int rest = has_idle_core && !is_in_a_fill(now) ? tuning::rest_in_fill : tuning::rest_otherwise;
    next_collapse_ = now + (has_more ? rest * busy : longest_nap);
    if (has_more) last_work_ = now;
  }

  // Pages that a child shares have to wait, ever longer.
  void note_fork(Time now) noexcept {
    next_collapse_ = std::max(next_collapse_, now + (gap_for_shared_ = tuning::first_gap_after_fork));
  }
  void note_shared(Time now, Time busy) noexcept {
    gap_for_shared_ = std::clamp(2 * gap_for_shared_, tuning::first_gap_after_fork, tuning::thread_life / 2);
    next_collapse_ = now + std::max(gap_for_shared_, tuning::rest_otherwise * busy);
    last_work_ = now;
  }

  bool has_been_idle(Time now) const noexcept { return now - std::max(last_news_, last_work_) > tuning::thread_life; }

  // For a thread that has been started only in case it is needed.
  bool has_been_quiet(Time now) const noexcept { return now - std::max(last_fault_, last_work_) > tuning::idle_life; }

  Time nap(Time now) const noexcept {
    return std::clamp(std::min(next_look_, next_collapse_) - now, tuning::shortest_nap / 4, longest_nap);
  }

 private:
  bool is_in_a_fill(Time now) const noexcept { return last_advice_ && now - *last_advice_ < tuning::fill_life; }

  Time last_news_, last_fault_, last_purge_, last_work_{}, next_look_{}, next_collapse_{}, gap_for_shared_{};
  Time asleep_since_, last_sleep_check_{}, last_cpu_time_{};
  std::optional<Time> last_advice_;
};

}  // namespace hf::background

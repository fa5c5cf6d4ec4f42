// What each site of a process did in each step of the period, for the page.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "cli/trace/spaces.hpp"
#include "cli/trace/timeline.hpp"

namespace hf::cli {

// Step 0 is all that came before the period.
struct History {
  // Those of several sites add up.
  struct Change {
    std::uint32_t site = 0, step = 0;
    double bytes = 0;
    double excess_bytes = 0;  // What it held at the step's peak in its space, less what it held at the step's end.
    double allocations = 0, allocated_bytes = 0, short_lived = 0;
  };

  std::size_t first_step = 0;
  std::vector<Timeline::Values> highest;  // From the first step on.
  std::vector<Change> changes;            // In the order of their steps.
};

class HistoryRecorder {
 public:
  void add_site(Space space) { sites_.push_back({{static_cast<std::uint32_t>(sites_.size())}, index_of(space)}); }

  void advance(std::size_t step) {
    if (step <= step_) return;
    close_step(step_ != 0 && history_.changes.size() > max_exact_changes);
    if (step_ == 0) history_.first_step = step;
    history_.highest.resize(step + 1 - history_.first_step, levels_);
    step_ = step;
  }

  // Before the level of its space is set.
  History::Change& change_of(std::uint32_t number) {
    Site& site = sites_[number];
    if (!std::exchange(site.has_changed, true)) changed_.push_back(number);
    save_peak(site);
    return site.change;
  }

  void set_level(std::size_t series, double bytes) {
    levels_[series] = bytes;
    if (step_ == 0 || bytes <= history_.highest.back()[series]) return;
    history_.highest.back()[series] = bytes;
    ++peaks_[series];
  }

  // The sites' present bytes stand for the step, if the level is at its highest again.
  void renew_peak(std::size_t series) {
    if (step_ != 0 && levels_[series] >= history_.highest.back()[series]) ++peaks_[series];
  }

  History finish() {
    close_step(false);
    return std::move(history_);
  }

 private:
  static constexpr std::size_t max_exact_changes = 2'000'000;

  struct Site {
    History::Change change;
    std::size_t space;
    double bytes_at_peak = 0;  // Counted from the step's start.
    std::uint64_t peaks_seen = 0;
    bool has_changed = false;
  };

  void save_peak(Site& site) {
    if (std::exchange(site.peaks_seen, peaks_[site.space]) != peaks_[site.space])
      site.bytes_at_peak = site.change.bytes;
  }

  // Where very many sites are busy, the slight changes of each are gathered over many steps.
  void close_step(bool is_crowded) {
    std::erase_if(changed_, [&](std::uint32_t number) {
      Site& site = sites_[number];
      save_peak(site);
      History::Change& change = site.change;
      const double excess_bytes = std::exchange(site.bytes_at_peak, change.bytes) - change.bytes;
      if (is_crowded && (step_ + number) % 32 != 0 &&
          std::abs(change.bytes) + std::abs(excess_bytes) <= levels_[site.space] / 4096)
        return false;
      change.step = static_cast<std::uint32_t>(step_);
      change.excess_bytes = excess_bytes;
      history_.changes.push_back(step_ == 0 ? History::Change{number, 0, change.bytes} : change);
      site = {{number}, site.space};
      return true;
    });
  }

  History history_;
  std::vector<Site> sites_;
  std::vector<std::uint32_t> changed_;
  std::size_t step_ = 0;
  Timeline::Values levels_{};
  std::array<std::uint64_t, Timeline::series.size()> peaks_{};
};

}  // namespace hf::cli

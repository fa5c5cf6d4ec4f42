// What each site of a process holds: now, at the peak, and over the period.
#pragma once

#include <optional>

#include "cli/trace/analysis.hpp"
#include "cli/trace/gpu_peaks.hpp"

namespace hf::cli {

// Fills in the sites of an analysis, and its timeline. Until the end, the leaked figures are what is live.
class Holdings {
 public:
  struct Amount {
    double bytes = 0, blocks = 0, variance = 0;
  };

  // Only what is made in the period counts as never freed. Mappings and a checkpoint's levels have no age, so of them
  // it is what is above their lowest.
  enum class Age { recent, old, unknown };

  // `pool_stack` names a framework's idle reserve.
  Holdings(Analysis& result, const Scope& scope, StackId pool_stack)
      : result_(result), scope_(scope), pool_stack_(pool_stack) {
    if (scope.history_steps != 0) history_.emplace();
    const auto from = static_cast<std::int64_t>(scope.period.from());
    const auto to = static_cast<std::int64_t>(std::min(scope.period.to(), scope.last_microseconds));
    life_ = {from, std::max<std::int64_t>(to - from, 1)};
    // So that the rise in the second half of its life stands for that in the second half of the period.
    const std::int64_t late = std::min(to - (scope.period.start + scope.period.length / 2), life_.length);
    constexpr std::int64_t shortest_life = 300'000;
    if (late > 0 && life_.length >= shortest_life)
      weight_ = 2 * static_cast<float>(late) / static_cast<float>(life_.length);
  }

  // Each batch of a data loader has a name of its own, so only files are told apart by theirs.
  std::uint32_t site_of(StackId stack, Space space, int device, Holder holder = Holder::blocks,
                        StackId name = CallTree::root) {
    const std::uint64_t which = holder == Holder::file ? name : static_cast<std::uint64_t>(device);
    const std::uint64_t key =
        stack | std::uint64_t{index_of(space)} << 32U | static_cast<std::uint64_t>(holder) << 34U | which << 37U;
    const auto [entry, is_new] = site_numbers_.try_emplace(key, result_.sites.size());
    if (is_new) {
      result_.sites.push_back({stack, space, device, {}, holder, false, name});
      saved_.push_back({spaces_[space].peaks, marks_});
      if (scope_.period.start > 0) old_.emplace_back();
      means_.add_site();
      if (history_) history_->add_site(space);
    }
    return entry->second;
  }

  std::uint32_t pool_on(int device) { return site_of(pool_stack_, Space::device, device, Holder::pool); }
  GpuPeaks& gpus() { return gpus_; }

  Holding holding_of(std::uint32_t number) const {
    const Site& site = result_.sites[number];
    return {site.stack,
            site.name,
            site.space,
            site.holder,
            site.figures[Figure::leaked_bytes],
            site.figures[Figure::leaked_variance],
            saved_[number].untouched_bytes};
  }

  void add_untouched(std::uint32_t number, double bytes) {
    save_peak(number);
    saved_[number].untouched_bytes += bytes;
  }

  // The process's resident memory is at its highest so far.
  void mark_highest_moment() { ++marks_; }

  double bytes(Space space) const { return spaces_[space].bytes; }
  double peak_bytes(Space space) const { return spaces_[space].peak_bytes; }
  double most_bytes_ever(Space space) const { return std::max(peak_bytes(space), spaces_[space].earlier_peak_bytes); }

  // Within the period.
  void advance(std::uint64_t microseconds) {
    result_.timeline.advance(microseconds - scope_.period.from());
    means_.advance(life_.position(microseconds, Means().size()), StoreMean{result_, weight_});
    if (history_)
      history_->advance(1 + static_cast<std::size_t>(scope_.period.position(microseconds, scope_.history_steps)));
  }

  // All that was counted so far came before the period.
  void begin_period() {
    result_.timeline.restart();
    for (std::size_t i = 0; i < old_.size(); ++i) {
      Figures& figures = result_.sites[i].figures;
      old_[i] = {figures[Figure::leaked_bytes], figures[Figure::leaked_blocks], figures[Figure::leaked_variance]};
      figures = {};
      add_live(figures, old_[i], 1);
      figures[Figure::grown_bytes] = -old_[i].bytes;
    }
    for (const Space space : traced_spaces) {
      SpaceState& state = spaces_[space];
      state = {state.bytes, state.bytes, state.peak_bytes, state.peaks + 1};
      result_.spaces[space].peak_microseconds = result_.microseconds;
    }
    gpus_.begin_period();
  }

  // A checkpoint has a finer timeline than its sites can give.
  void follow_sites(bool follows) { follows_sites_ = follows; }

  void set_level(std::size_t series, double bytes) {
    result_.timeline.set(series, bytes);
    if (history_ && series >= traced_spaces.size()) history_->set_level(series, bytes);
  }

  [[gnu::always_inline]] void hold(std::uint32_t number, Amount amount, Age age) {
    result_.sites[number].space == Space::device ? hold_on_gpu(number, amount, age) : change(number, amount, age);
  }

  // Its real blocks are about to take the place of a checkpoint's levels.
  void forget_ages(std::uint32_t number) {
    if (!old_.empty() && result_.sites[number].space != mapped_space) old_[number] = {};
  }

  [[gnu::always_inline]] void count(std::uint32_t number, double allocations, double bytes, double short_lived) {
    Figures& figures = result_.sites[number].figures;
    figures[Figure::allocations] += allocations;
    figures[Figure::allocated_bytes] += bytes;
    figures[Figure::short_lived] += short_lived;
    if (!history_) return;
    History::Change& change = history_->change_of(number);
    change.allocations += allocations;
    change.allocated_bytes += bytes;
    change.short_lived += short_lived;
  }

  void finish() {
    gpus_.finish();
    means_.finish(StoreMean{result_, weight_});
    if (history_) result_.history = history_->finish();
    for (std::uint32_t i = 0; i < result_.sites.size(); ++i) {
      save_peak(i);
      if (Holding holding = holding_of(i); saved_[i].marked_bytes > 0 && holding.space != Space::device) {
        std::tie(holding.bytes, holding.variance) = std::pair(saved_[i].marked_bytes, saved_[i].marked_variance);
        holding.untouched_bytes = saved_[i].marked_untouched_bytes;
        result_.at_highest_moment.push_back(holding);
      }
      result_.sites[i].figures[Figure::grown_bytes] += result_.sites[i].figures[Figure::leaked_bytes];
      if (!old_.empty()) {
        count_old(i, {}, Age::unknown);
        add_live(result_.sites[i].figures, old_[i], -1);
      }
      result_.spaces[result_.sites[i].space].figures += result_.sites[i].figures;
    }
  }

 private:
  struct SpaceState {
    double bytes = 0, peak_bytes = 0, earlier_peak_bytes = 0;
    std::uint64_t peaks = 0;
  };

  // The peaks and marks that a site has been saved for.
  struct Saved {
    std::uint64_t peaks = 0, marks = 0;
    double marked_bytes = 0, marked_variance = 0, marked_untouched_bytes = 0;
    double untouched_bytes = 0;
  };

  struct StoreMean {
    Analysis& result;
    float weight;

    void operator()(std::uint32_t site, std::size_t part, float mean) const {
      result.sites[site].figures.means[part] = weight * mean;
    }
  };

  [[gnu::always_inline]] void change(std::uint32_t number, Amount amount, Age age) {
    save_peak(number);
    Site& site = result_.sites[number];
    SpaceState& space = spaces_[site.space];
    add_live(site.figures, amount, 1);
    space.bytes += amount.bytes;
    means_.change(number, amount.bytes);
    if (follows_sites_) result_.timeline.set(index_of(site.space), space.bytes);
    if (history_) {
      history_->change_of(number).bytes += amount.bytes;
      history_->set_level(index_of(site.space), space.bytes);
    }
    if (age != Age::recent && !old_.empty()) count_old(number, amount, age);
    if (space.bytes > space.peak_bytes) note_peak(site.space);
  }

  void note_peak(Space which) {
    SpaceState& space = spaces_[which];
    space.peak_bytes = space.bytes;
    ++space.peaks;
    result_.spaces[which].peak_microseconds = result_.microseconds;
  }

  // A tensor takes its bytes from the pool. The fall comes first, so that no peak is invented.
  [[gnu::noinline]] void hold_on_gpu(std::uint32_t number, Amount amount, Age age) {
    const int device = result_.sites[number].device;
    const Holder holder = result_.sites[number].holder;
    const auto apply = [&](std::uint32_t site, Amount by, Age its_age) {
      gpus_.note_change(site, by.bytes);
      change(site, by, its_age);
    };
    if (holder == Holder::tensors && amount.bytes > 0) apply(pool_on(device), {-amount.bytes}, Age::unknown);
    apply(number, amount, holder == Holder::pool ? Age::unknown : age);
    if (holder == Holder::tensors && amount.bytes < 0) apply(pool_on(device), {-amount.bytes}, Age::unknown);
    if (amount.bytes <= 0) return;
    gpus_.note_growth(device);
    const SpaceState& space = spaces_[Space::device];
    if (holder != Holder::tensors || space.bytes < space.peak_bytes) return;
    note_peak(Space::device);
    if (history_) history_->renew_peak(index_of(Space::device));
  }

  static void add_live(Figures& figures, Amount amount, double sign) {
    figures[Figure::leaked_bytes] += sign * amount.bytes;
    figures[Figure::leaked_blocks] += sign * amount.blocks;
    figures[Figure::leaked_variance] += sign * amount.variance;
  }

  void count_old(std::uint32_t number, Amount amount, Age age) {
    Amount& old = old_[number];
    const Figures& figures = result_.sites[number].figures;
    old = age == Age::old ? Amount{old.bytes + amount.bytes, old.blocks + amount.blocks, old.variance + amount.variance}
                          : Amount{std::min(old.bytes, figures[Figure::leaked_bytes]),
                                   std::min(old.blocks, figures[Figure::leaked_blocks]), old.variance};
  }

  // A site has not changed since the last peak, or it would have come here. So what it holds is what it held then.
  void save_peak(std::uint32_t number) {
    Site& site = result_.sites[number];
    Saved& saved = saved_[number];
    if (saved.marks != marks_)
      saved = {saved.peaks,
               marks_,
               site.figures[Figure::leaked_bytes],
               site.figures[Figure::leaked_variance],
               saved.untouched_bytes,
               saved.untouched_bytes};
    if (std::exchange(saved.peaks, spaces_[site.space].peaks) == spaces_[site.space].peaks) return;
    site.figures[Figure::peak_bytes] = site.figures[Figure::leaked_bytes];
    site.figures[Figure::peak_blocks] = site.figures[Figure::leaked_blocks];
    site.figures[Figure::peak_variance] = site.figures[Figure::leaked_variance];
  }

  Analysis& result_;
  const Scope& scope_;
  PerTracedSpace<SpaceState> spaces_{};
  tsl::robin_map<std::uint64_t, std::uint32_t, MixedHash> site_numbers_;
  std::vector<Saved> saved_;
  std::uint64_t marks_ = 0;
  std::vector<Amount> old_;  // Empty if the period has the process's start.
  StackId pool_stack_;
  GpuPeaks gpus_{result_};
  bool follows_sites_ = true;
  Period life_;
  float weight_ = 0;
  MeansOverTime means_;
  std::optional<HistoryRecorder> history_;
};

}  // namespace hf::cli

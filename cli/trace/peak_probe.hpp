// Answers the questions about the job's peak, as a process's events go by.
#pragma once

#include <algorithm>

#include "cli/trace/analysis.hpp"
#include "core/span.hpp"

namespace hf::cli {

// `Process` gives what is live now: holdings(), holding_at(address), and for_each_private(visit), which tells of each
// block and private mapping its span, its stack, and how many like it a sampled block stands for.
class PeakProbe {
 public:
  PeakProbe(const PeakQuestions& questions, PeakAnswers& answers)
      : questions_(questions), answers_(answers), forks_(questions.forks) {
    needs_holdings_ = needs_addresses_ = questions.microseconds.has_value();
  }

  bool is_done() const { return !needs_addresses_ && forks_.empty(); }

  // Before the events of this time. A checkpoint knows each site's bytes, and only at its end where they are.
  template <class Process>
  void pass(std::uint64_t microseconds, bool knows_addresses, Process& process) {
    const bool is_past_peak = microseconds > questions_.microseconds;
    if (is_past_peak && std::exchange(needs_holdings_, false)) answers_.holdings = process.holdings();
    if (!knows_addresses) return;
    if (is_past_peak && std::exchange(needs_addresses_, false)) {
      for (const std::uint64_t address : questions_.addresses) {
        if (const std::optional<Holding> holding = process.holding_at(address)) answers_.by_address[address] = *holding;
      }
    }
    for (; !forks_.empty() && microseconds > forks_[0].microseconds; forks_ = forks_.subspan(1)) {
      std::map<StackId, double> bytes;
      process.for_each_private([&](Span span, StackId stack, double blocks) {
        if (const double copied = copied_in(span, forks_[0].copies); copied > 0) bytes[stack] += blocks * copied;
      });
      for (const auto& [stack, sum] : bytes) answers_.copied[forks_[0].pid].push_back({.stack = stack, .bytes = sum});
    }
  }

 private:
  static double copied_in(Span span, std::span<const CopiedRange> copies) {
    double bytes = 0;
    for (auto range = std::ranges::upper_bound(copies, span.start, {}, &CopiedRange::end);
         range != copies.end() && range->start < span.end; ++range) {
      bytes += static_cast<double>((span & Span{range->start, range->end}).size()) * static_cast<double>(range->bytes) /
               static_cast<double>(std::max<std::uint64_t>(range->end - range->start, 1));
    }
    return bytes;
  }

  const PeakQuestions& questions_;
  PeakAnswers& answers_;
  std::span<const PeakQuestions::Fork> forks_;
  bool needs_holdings_, needs_addresses_;
};

}  // namespace hf::cli

// The regions in a process's events. Their figures are the library's, as the program itself was told them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "cli/trace/replay.hpp"

namespace hf::cli {

struct RegionChange {
  std::uint64_t peak_bytes = 0;
  std::int64_t growth_bytes = 0;
};

// Times are since the process began.
struct Region {
  std::string name;
  std::uint64_t from = 0, to = 0;
  bool has_ended = false;
  RegionChange host{};
  std::map<int, RegionChange> gpus{};

  std::uint64_t peak_bytes() const {
    std::uint64_t bytes = host.peak_bytes;
    for (const auto& [device, change] : gpus) bytes += change.peak_bytes;
    return bytes;
  }
};

class RegionReader {
 public:
  explicit RegionReader(const Replay& replay) : replay_(replay) {}

  static bool takes(trace::Op op) { return op >= trace::Op::region_begin && op <= trace::Op::region_end; }

  // Returns the region that the event ends. It may have begun before the trace did.
  std::optional<Region> take(const Event& event) {
    const auto& numbers = event.numbers;
    const auto change_at = [&](std::size_t i) {
      return RegionChange{numbers.at(i), static_cast<std::int64_t>(trace::unzigzag(numbers.at(i + 1)))};
    };
    Region& region = open_[numbers[0]];
    if (event.op == trace::Op::region_begin) region = {std::string(replay_.name(numbers[1])), event.microseconds};
    if (event.op == trace::Op::region_gpu) region.gpus[static_cast<int>(numbers[1] & INT32_MAX)] = change_at(2);
    if (event.op != trace::Op::region_end) return std::nullopt;
    if (region.name.empty()) region.from = saturating_minus(event.microseconds, numbers[2]);
    region.name = replay_.name(numbers[1]);
    region.to = event.microseconds;
    region.has_ended = true;
    region.host = change_at(3);
    return std::move(open_.extract(numbers[0]).mapped());
  }

  // Gives `visit` those that have not ended, as ending at this time.
  template <class Visit>
  void finish(std::uint64_t microseconds, Visit visit) {
    for (auto& [serial, region] : std::exchange(open_, {})) {
      region.to = std::max(microseconds, region.from);
      if (!region.name.empty()) visit(region);
    }
  }

 private:
  const Replay& replay_;
  std::map<std::uint64_t, Region> open_;
};

// All the regions with one name. A training loop may have millions.
struct RegionTotal {
  static constexpr std::size_t max_spans = 1000;

  std::uint64_t count = 0, unfinished = 0, microseconds = 0;
  RegionChange host;  // The highest of the peaks, and the sum of the growths.
  std::map<int, RegionChange> gpus;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> spans;  // Of the first few.

  static void add(RegionChange& total, RegionChange change) {
    total = {std::max(total.peak_bytes, change.peak_bytes),
             static_cast<std::int64_t>(static_cast<std::uint64_t>(total.growth_bytes) +
                                       static_cast<std::uint64_t>(change.growth_bytes))};
  }

  void add(const Region& region) {
    ++count;
    unfinished += region.has_ended ? 0 : 1;
    microseconds += region.to - region.from;
    add(host, region.host);
    for (const auto& [device, change] : region.gpus) add(gpus[device], change);
    if (spans.size() < max_spans) spans.emplace_back(region.from, region.to);
  }
};

}  // namespace hf::cli

// The program's live mappings, each counted by what was last seen resident in it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "core/trace_format.hpp"

namespace hf::cli {

class MappedRanges {
 public:
  // Is told of each change in what a site holds.
  using Hold = std::function<void(std::uint32_t site, double bytes, double blocks)>;

  explicit MappedRanges(Hold hold) : hold_(std::move(hold)) {}

  void add(std::uint64_t start, std::uint64_t size, std::uint32_t site, std::uint64_t flags) {
    remove(start, size);
    if (size != 0) put(start, {size, site, flags, ++serial_, 0});
  }

  // What is left of a mapping keeps its share of the resident bytes.
  void remove(std::uint64_t start, std::uint64_t size) {
    const std::uint64_t end = start + size;
    auto entry = ranges_.lower_bound(start);
    if (entry != ranges_.begin() && std::prev(entry)->first + std::prev(entry)->second.size > start) --entry;
    while (size != 0 && entry != ranges_.end() && entry->first < end) {
      const auto [old_start, old] = *entry;
      count(old, -old.resident_bytes, -1);
      entry = ranges_.erase(entry);
      if (old_start < start) put(old_start, old.part(start - old_start));
      if (old_start + old.size > end) put(end, old.part(old_start + old.size - end));
    }
  }

  void set_resident(std::uint64_t start, std::uint64_t size, std::uint64_t bytes) {
    const auto entry = ranges_.find(start);
    if (entry != ranges_.end() && entry->second.size == size)
      grow(entry->second, static_cast<double>(std::min(bytes, size)) - entry->second.resident_bytes);
  }

  // For growth that was not measured: the newest mappings take it, as far as they have room, and reservations last.
  void assume_growth(double bytes) {
    std::vector<Range*> newest_first;
    for (auto& [start, range] : ranges_) newest_first.push_back(&range);
    std::ranges::sort(newest_first, std::greater(),
                      [](const Range* range) { return std::pair(range->is_accessible(), range->serial); });
    for (Range* const range : newest_first) {
      const double taken = std::clamp(bytes, 0.0, static_cast<double>(range->size) - range->resident_bytes);
      grow(*range, taken);
      bytes -= taken;
    }
  }

  double accessible_room() const {
    double room = 0;
    for (const auto& [start, range] : ranges_)
      room += range.is_accessible() ? static_cast<double>(range.size) - range.resident_bytes : 0;
    return room;
  }

  double private_bytes() const { return private_bytes_; }
  double shared_bytes() const { return shared_bytes_; }

 private:
  struct Range {
    std::uint64_t size;
    std::uint32_t site;
    std::uint64_t flags;
    std::uint64_t serial;
    double resident_bytes;

    bool is_accessible() const { return (flags & trace::mapped_inaccessible) == 0; }

    Range part(std::uint64_t length) const {
      const double share = static_cast<double>(length) / static_cast<double>(size);
      return {length, site, flags, serial, std::floor(resident_bytes * share)};
    }
  };

  void put(std::uint64_t start, const Range& range) { count(ranges_[start] = range, range.resident_bytes, 1); }

  void grow(Range& range, double bytes) {
    range.resident_bytes += bytes;
    count(range, bytes, 0);
  }

  void count(const Range& range, double bytes, double blocks) {
    ((range.flags & trace::mapped_shared) != 0 ? shared_bytes_ : private_bytes_) += bytes;
    hold_(range.site, bytes, blocks);
  }

  Hold hold_;
  std::map<std::uint64_t, Range> ranges_;
  std::uint64_t serial_ = 0;
  double private_bytes_ = 0, shared_bytes_ = 0;
};

}  // namespace hf::cli

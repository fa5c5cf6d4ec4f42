// The program's live mappings, each counted by what was last seen resident in it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "core/range_map.hpp"
#include "core/trace_format.hpp"

namespace hf::cli {

class MappedRanges {
 public:
  // Is told of each change in what a site holds.
  using Hold = std::function<void(std::uint32_t site, double bytes, double blocks)>;

  explicit MappedRanges(Hold hold) : hold_(std::move(hold)) {}

  void add(std::uint64_t start, std::uint64_t size, std::uint32_t site, std::uint64_t flags) {
    remove(start, size);
    if (start < start + size) put({{start, start + size}, site, flags, ++serial_, 0});
  }

  // What is left of a mapping keeps its share of the resident bytes.
  void remove(std::uint64_t start, std::uint64_t size) {
    ranges_.cut(
        {start, start + size}, [&](const Range& old) { count(old, -old.resident_bytes, -1); },
        [&](const Range& old, Span rest) {
          put({rest, old.site, old.flags, old.serial, std::floor(old.resident_bytes * (size_of(rest) / old.size()))});
        });
  }

  void set_resident(std::uint64_t start, std::uint64_t size, std::uint64_t bytes) {
    if (Range* const range = ranges_.find({start, start + size}))
      grow(*range, static_cast<double>(std::min(bytes, size)) - range->resident_bytes);
  }

  // For growth that was not measured: the newest mappings take it, as far as they have room, and reservations last.
  void assume_growth(double bytes) {
    std::vector<Range*> newest_first;
    for (auto& [end, range] : ranges_) {
      if (!range.is_file()) newest_first.push_back(&range);
    }
    std::ranges::sort(newest_first, std::greater(),
                      [](const Range* range) { return std::pair(range->is_accessible(), range->serial); });
    for (Range* const range : newest_first) {
      const double taken = std::clamp(bytes, 0.0, range->size() - range->resident_bytes);
      grow(*range, taken);
      bytes -= taken;
    }
  }

  double accessible_room() {
    double room = 0;
    for (const auto& [end, range] : ranges_)
      room += range.is_accessible() && !range.is_file() ? range.size() - range.resident_bytes : 0;
    return room;
  }

  std::optional<std::uint32_t> site_at(std::uint64_t address) {
    const Range* const range = ranges_.next(address);
    return range != nullptr && range->span.contains(address) ? std::optional(range->site) : std::nullopt;
  }

  template <class Visit>
  void for_each_private(Visit visit) {
    for (const auto& [end, range] : ranges_) {
      if ((range.flags & trace::mapped_shared) == 0) visit(range.span, range.site);
    }
  }

  double private_bytes() const { return private_bytes_; }
  double shared_bytes() const { return shared_bytes_; }

 private:
  static double size_of(Span span) { return static_cast<double>(span.size()); }

  struct Range {
    Span span;
    std::uint32_t site;
    std::uint64_t flags;
    std::uint64_t serial;
    double resident_bytes;

    bool is_accessible() const { return (flags & trace::mapped_inaccessible) == 0; }
    bool is_file() const { return (flags & trace::mapped_file) != 0; }
    double size() const { return size_of(span); }
  };

  struct Entries : std::map<std::uint64_t, Range> {
    value_type* at_or_after(std::uint64_t key) {
      const auto found = lower_bound(key);
      return found == end() ? nullptr : &*found;
    }
    Range* put(std::uint64_t key, const Range& range) { return &((*this)[key] = range); }
  };

  void put(const Range& range) {
    ranges_.add(range);
    count(range, range.resident_bytes, 1);
  }

  void grow(Range& range, double bytes) {
    range.resident_bytes += bytes;
    count(range, bytes, 0);
  }

  void count(const Range& range, double bytes, double blocks) {
    if (!range.is_file()) ((range.flags & trace::mapped_shared) != 0 ? shared_bytes_ : private_bytes_) += bytes;
    hold_(range.site, bytes, blocks);
  }

  Hold hold_;
  RangeMap<Range, Entries> ranges_;
  std::uint64_t serial_ = 0;
  double private_bytes_ = 0, shared_bytes_ = 0;
};

}  // namespace hf::cli

// Ranges of addresses that do not overlap, each with a value.
#pragma once

#include <cstdint>

#include "core/span.hpp"

namespace hf {

// A Range has a `span`. Entries is an ordered map from a range's end to the range, with at_or_after, put and erase.
template <class Range, class Entries>
class RangeMap {
 public:
  // The first that ends after an address; null if there is none.
  Range* next(std::uintptr_t address) noexcept {
    auto* const entry = by_end_.at_or_after(address + 1);
    return entry != nullptr ? &entry->second : nullptr;
  }

  // The one with exactly this span.
  Range* find(Span span) noexcept {
    Range* const range = next(span.start);
    return range != nullptr && range->span.start == span.start && range->span.end == span.end ? range : nullptr;
  }

  // Where there is none yet. False without memory.
  bool add(const Range& range) noexcept { return by_end_.put(range.span.end, range) != nullptr; }

  // Removes each range that overlaps a span and gives it to `removed`. Then `put_back` is given that range and each
  // part of it that lies outside the span.
  template <class Removed, class PutBack>
  void cut(Span span, Removed removed, PutBack put_back) noexcept {
    for (const Range* found = nullptr;
         span.start < span.end && (found = next(span.start)) && found->span.start < span.end;) {
      const Range old = *found;
      by_end_.erase(old.span.end);
      removed(old);
      for (const Span rest : {Span{old.span.start, span.start}, Span{span.end, old.span.end}}) {
        if (rest.start < rest.end) put_back(old, rest);
      }
    }
  }

  auto begin() noexcept { return by_end_.begin(); }
  auto end() noexcept { return by_end_.end(); }

 private:
  Entries by_end_;
};

}  // namespace hf

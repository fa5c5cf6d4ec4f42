// What we know of the program's own anonymous memory, by address. Not thread-safe.
#pragma once

#include <sys/mman.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/range_map.hpp"
#include "core/span.hpp"
#include "runtime/address_map.hpp"

namespace hf::mappings {

inline constexpr int read_write = PROT_READ | PROT_WRITE;

enum class State : std::uint8_t {
  plain,       // Normal pages, and nothing known.
  lent,        // Advised before the program has shown that it fills it.
  filled,      // Advised and dense, perhaps still on normal pages.
  dense,       // Advised and dense, with nothing left to do.
  freed,       // By MADV_FREE, after which resident pages prove nothing.
  left_alone,  // It has been executable.
  own_huge,    // The program has given its own advice.
  own_normal,
};

constexpr bool is_advised(State state) noexcept {
  return state == State::lent || state == State::filled || state == State::dense;
}

struct Range {
  Span span;
  int protection = read_write;
  State state = State::plain;
  bool is_divided = false;  // Our advice may have made several kernel mappings of what would be one.
  std::chrono::nanoseconds lent_at{};

  bool is_writable() const noexcept { return (protection & PROT_WRITE) != 0; }
};

// Neighbours with the same protection and state are one range.
class Ranges {
 public:
  // The first that ends after an address.
  std::optional<Range> next(std::uintptr_t address) noexcept;

  // The one that holds all of a span.
  std::optional<Range> holding(Span span) noexcept;

  // In the place of whatever was there.
  void put(Range range) noexcept;
  void erase(Span span) noexcept;

  // Visits the parts of ranges within a span. The visitor may change the ranges.
  template <class Visit>
  void for_each(Span span, Visit visit) noexcept {
    for (std::uintptr_t at = span.start; at < span.end;) {
      std::optional<Range> range = next(at);
      if (!range || range->span.start >= span.end) return;
      range->span = range->span & Span{at, span.end};
      at = range->span.end;
      visit(*range);
    }
  }

  std::size_t count() const noexcept { return count_; }
  std::size_t bytes(State state) const noexcept { return bytes_[static_cast<std::size_t>(state)]; }
  std::size_t writable_bytes() const noexcept { return writable_bytes_; }
  std::size_t plain_writable_bytes() const noexcept { return plain_writable_bytes_; }

 private:
  void add(const Range& range) noexcept;
  void tally(const Range& range, std::size_t sign) noexcept;

  RangeMap<Range, AddressMap<Range>> all_;
  std::size_t count_ = 0, writable_bytes_ = 0, plain_writable_bytes_ = 0;
  std::array<std::size_t, static_cast<std::size_t>(State::own_normal) + 1> bytes_{};
};

}  // namespace hf::mappings

// The memory that the follower may advise, by address. Not thread-safe.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/range_map.hpp"
#include "core/span.hpp"
#include "host/density/predictor.hpp"
#include "runtime/address_map.hpp"

namespace hf::density {

inline constexpr int read_write = PROT_READ | PROT_WRITE;

enum class Owner : std::uint8_t { program, heap, block, shared };

struct Range {
  Span span;
  Owner owner = Owner::program;
  Source source{};
  int protection = read_write;
  bool is_left_alone = false;  // It has been executable. Of shared memory: it gets no guesses.
  std::uint64_t serial = 0;    // Of a large block, in the order of allocation. Of shared memory, its inode.

  bool is_writable() const noexcept { return (protection & PROT_WRITE) != 0; }
};

// Neighbours that differ only in their source are one range, since small mappings of all sizes share granules.
class Ranges {
 public:
  // The first that ends after an address.
  std::optional<Range> next(std::uintptr_t address) noexcept;

  // The one that holds all of a span.
  std::optional<Range> holding(Span span) noexcept;

  // The large block that came next from the same source.
  std::optional<Range> successor_of(const Range& block) noexcept;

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

  std::size_t writable_bytes() const noexcept { return writable_bytes_; }
  std::size_t programs_writable_bytes() const noexcept { return programs_writable_bytes_; }

 private:
  void add(const Range& range) noexcept;
  void tally(const Range& range, std::size_t sign) noexcept;

  RangeMap<Range, AddressMap<Range>> all_;
  std::size_t writable_bytes_ = 0, programs_writable_bytes_ = 0;
};

}  // namespace hf::density

// Numbers, text and addresses as a trace holds them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace hf::trace {

inline constexpr std::size_t max_number_bytes = 10;

// Whoever sets the cursor has made sure of the room.
struct Output {
  std::uint8_t* cursor = nullptr;

  void number(std::uint64_t value) noexcept {
    std::uint8_t* at = cursor;
    for (; value >= 0x80; value >>= 7U) *at++ = static_cast<std::uint8_t>(value | 0x80U);
    *at = static_cast<std::uint8_t>(value);
    cursor = at + 1;
  }

  void text(std::string_view letters) noexcept {
    number(letters.size());
    cursor = std::ranges::copy(letters, cursor).out;
  }
};

// Reading past the end gives zeros, and is remembered.
class Input {
 public:
  Input() noexcept = default;
  explicit Input(std::span<const std::uint8_t> bytes) noexcept : cursor_(bytes.data()), end_(cursor_ + bytes.size()) {}

  bool is_at_end() const noexcept { return cursor_ == end_; }
  bool has_failed() const noexcept { return has_failed_; }

  std::uint8_t byte() noexcept { return cursor_ != end_ ? *cursor_++ : fail(); }

  std::uint64_t number() noexcept {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint64_t part = byte();
      value |= (part & 0x7fU) << shift;
      if (part < 0x80) [[likely]]
        return value;
    }
    return fail();
  }

  std::string_view text() noexcept {
    const std::uint64_t size = number();
    if (size <= static_cast<std::uint64_t>(end_ - cursor_)) {
      return {reinterpret_cast<const char*>(std::exchange(cursor_, cursor_ + size)), size};
    }
    fail();
    return {};
  }

 private:
  std::uint8_t fail() noexcept {
    has_failed_ = true;
    return 0;
  }

  const std::uint8_t* cursor_ = nullptr;
  const std::uint8_t* end_ = nullptr;
  bool has_failed_ = false;
};

// An address is its distance from one of the places that were visited last. A loop that works its way through a few
// slabs then writes the same bytes each time round, which zstd removes.
class AddressModel {
 public:
  static constexpr std::size_t max_bytes = 1 + max_number_bytes;

  void write(std::uint64_t address, Output& out) noexcept {
    const std::uint64_t unit = address / unit_bytes;
    std::size_t rank = 0;
    while (rank < places_.size() && !is_near(unit - places_[rank])) ++rank;
    if (rank == places_.size()) [[unlikely]]
      rank = nearest(unit);
    const std::uint64_t distance = unit - places_[rank];
    *out.cursor++ = static_cast<std::uint8_t>(rank + address % unit_bytes * place_count);
    out.number(zigzag(distance));
    visit(rank, distance);
  }

  std::uint64_t read(Input& in) noexcept {
    const std::size_t first = in.byte();
    const std::uint64_t coded = in.number();
    visit(first % place_count, coded >> 1U ^ -(coded & 1U));
    return places_[0] * unit_bytes + first / place_count;
  }

 private:
  static constexpr std::size_t place_count = 16;
  static constexpr std::uint64_t unit_bytes = 16, near_units = 64;

  static constexpr bool is_near(std::uint64_t distance) noexcept { return distance + near_units < 2 * near_units; }
  static constexpr std::uint64_t zigzag(std::uint64_t distance) noexcept { return distance << 1U ^ -(distance >> 63U); }

  std::size_t nearest(std::uint64_t unit) const noexcept {
    std::size_t best = 0;
    std::uint64_t least = UINT64_MAX;
    for (std::size_t rank = 0; rank < place_count; ++rank) {
      const std::uint64_t distance = zigzag(unit - places_[rank]);
      best = distance < least ? rank : best;
      least = std::min(distance, least);
    }
    return best;
  }

  // A near address takes the place's turn at the front. A far one is a new place, and the oldest goes.
  void visit(std::size_t rank, std::uint64_t distance) noexcept {
    std::uint64_t carried = places_[rank] + distance;
    const std::size_t last = is_near(distance) ? rank : place_count - 1;
    for (std::size_t i = 0; i <= last; ++i) std::swap(carried, places_[i]);
  }

  std::array<std::uint64_t, place_count> places_{};
};

}  // namespace hf::trace

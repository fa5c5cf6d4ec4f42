// Numbers, text and addresses as a trace holds them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace hf::trace {

inline constexpr std::size_t max_number_bytes = 10;

// Small changes of either sign become small numbers.
constexpr std::uint64_t zigzag(std::uint64_t change) noexcept { return change << 1U ^ -(change >> 63U); }
constexpr std::uint64_t unzigzag(std::uint64_t coded) noexcept { return coded >> 1U ^ -(coded & 1U); }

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

  void skip_numbers(std::uint64_t count) noexcept {
    while (count != 0 && cursor_ != end_) count -= *cursor_++ < 0x80 ? 1 : 0;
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

// An address is a place, which its page picks, and its distance from the last address in that place. A loop that works
// its way through a few slabs then writes the same bytes each time round, which zstd removes.
class AddressModel {
 public:
  static constexpr std::size_t max_bytes = 1 + max_number_bytes;

  void write(std::uint64_t address, Output& out) noexcept {
    const auto place = static_cast<std::uint8_t>(address >> 12U);
    const std::uint64_t unit = std::rotr(address, 4), distance = unit - std::exchange(places_[place], unit);
    *out.cursor++ = place;
    out.number(zigzag(distance));
  }

  std::uint64_t read(Input& in) noexcept {
    std::uint64_t& unit = places_[in.byte()];
    unit += unzigzag(in.number());
    return std::rotl(unit, 4);
  }

 private:
  std::array<std::uint64_t, 256> places_{};  // Addresses, with their low four bits moved to the top.
};

}  // namespace hf::trace

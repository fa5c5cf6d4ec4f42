// A stretch of addresses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/size.hpp"

namespace hf {

struct Span {
  std::uintptr_t start = 0, end = 0;

  static Span of(const void* address, std::size_t size) noexcept {
    return {to_number(address), to_number(address) + size};
  }

  constexpr std::size_t size() const noexcept { return end - start; }
  constexpr bool empty() const noexcept { return start == end; }
  constexpr bool contains(std::uintptr_t address) const noexcept { return address - start < size(); }
  char* data() const noexcept { return static_cast<char*>(to_pointer(start)); }

  // What the two share. If that is nothing, it still lies within this one.
  constexpr Span operator&(Span other) const noexcept {
    const std::uintptr_t low = std::min(std::max(start, other.start), end);
    return {low, std::max(low, std::min(end, other.end))};
  }

  // The whole units in it, and those that it touches.
  constexpr Span inner(std::size_t unit) const noexcept {
    return *this & Span{round_up(start, unit), round_down(end, unit)};
  }
  constexpr Span outer(std::size_t unit) const noexcept {
    return empty() ? *this : Span{round_down(start, unit), round_up(end, unit)};
  }
};

}  // namespace hf

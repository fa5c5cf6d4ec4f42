// The three spaces, as indexes and as names.
#pragma once

#include <hugefirst/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hf {

enum class Space : std::uint32_t { host = HUGEFIRST_HOST, device = HUGEFIRST_DEVICE, pinned = HUGEFIRST_PINNED };

inline constexpr std::array spaces = {Space::host, Space::device, Space::pinned};
inline constexpr std::uint32_t every_space = HUGEFIRST_HOST | HUGEFIRST_DEVICE | HUGEFIRST_PINNED;

constexpr std::uint32_t bit(Space space) noexcept { return static_cast<std::uint32_t>(space); }

constexpr bool is_space(std::uint32_t value) noexcept {
  return value == HUGEFIRST_HOST || value == HUGEFIRST_DEVICE || value == HUGEFIRST_PINNED;
}

template <class Value>
struct PerSpace {
  std::array<Value, spaces.size()> values;

  constexpr Value& operator[](Space space) noexcept { return values[bit(space) / 2]; }
  constexpr const Value& operator[](Space space) const noexcept { return values[bit(space) / 2]; }
};

inline constexpr PerSpace<std::string_view> space_names = {"host", "device", "pinned"};

}  // namespace hf

// A trace has a fourth space beside those that the library serves: what the program maps itself.
#pragma once

#include <bit>

#include "core/space.hpp"
#include "core/trace_format.hpp"

namespace hf::cli {

inline constexpr Space mapped_space{trace::mapped_space_bit};
inline constexpr std::array traced_spaces = {Space::host, Space::device, Space::pinned, mapped_space};

constexpr std::size_t index_of(Space space) { return static_cast<std::size_t>(std::countr_zero(bit(space))); }

template <class Value>
struct PerTracedSpace {
  std::array<Value, traced_spaces.size()> values;

  constexpr Value& operator[](Space space) { return values[index_of(space)]; }
  constexpr const Value& operator[](Space space) const { return values[index_of(space)]; }
};

inline constexpr PerTracedSpace<std::string_view> traced_names = {"host", "device", "pinned", "mapped"};

}  // namespace hf::cli

// What has been done to each granule of the address space. Marks take no lock, so none is ever missed.
#pragma once

#include <cstdint>

#include "core/span.hpp"

namespace hf::marks {

using Set = std::uint8_t;

inline constexpr Set changed = 1;          // By a call of the program's that is not known to be harmless.
inline constexpr Set programs_huge = 2;    // By its MADV_HUGEPAGE or MADV_COLLAPSE.
inline constexpr Set programs_normal = 4;  // By its MADV_NOHUGEPAGE.
inline constexpr Set our_advice = 8;       // Which may have divided a mapping.
inline constexpr Set advice = programs_huge | programs_normal | our_advice;

// On every granule that a span touches. `changed` matters only near memory of ours, and is dropped elsewhere.
void set(Span span, Set marks) noexcept;

// From those that lie wholly in it.
void clear(Span span, Set marks) noexcept;

// All that any granule which it touches has.
Set in(Span span) noexcept;

// For a new large block. False if there is no memory to keep its marks in.
[[nodiscard]] bool begin(Span granules) noexcept;

}  // namespace hf::marks

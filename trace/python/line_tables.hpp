// From an instruction to its line, by a code object's table. CPython has had three kinds since 3.8.
#pragma once

#include <cstdint>
#include <span>

namespace hf::trace::python {

using LineTable = std::span<const std::uint8_t>;

// Each returns the lines from the code's first to the instruction at this offset in bytes.

// Up to 3.9: pairs of a step in bytes, and the step in lines that holds from there on.
constexpr long lines_by_steps(LineTable table, long offset) noexcept {
  long lines = 0;
  for (std::size_t i = 0; i + 1 < table.size() && (offset -= table[i]) >= 0; i += 2)
    lines += static_cast<std::int8_t>(table[i + 1]);
  return lines;
}

// 3.10: pairs of a length in bytes and its step in lines, which is -128 where it has no line.
constexpr long lines_by_ranges(LineTable table, long offset) noexcept {
  long lines = 0;
  for (std::size_t i = 0; i + 1 < table.size() && offset >= 0; offset -= table[i], i += 2)
    lines += table[i + 1] == 0x80 ? 0 : static_cast<std::int8_t>(table[i + 1]);
  return lines;
}

// Since 3.11: entries whose first byte alone has the top bit, with a form and a count of instructions.
constexpr long lines_by_locations(LineTable table, long offset) noexcept {
  long lines = 0;
  for (std::size_t i = 0; i < table.size() && offset >= 0; ++i) {
    if (table[i] < 0x80) continue;
    const int form = table[i] >> 3U & 15;
    offset -= 2L * ((table[i] & 7) + 1);
    if (form >= 10 && form <= 12) lines += form - 10;
    if (form != 13 && form != 14) continue;
    long number = 0;
    for (unsigned shift = 0; shift < 36 && i + 1 < table.size(); shift += 6) {
      number |= (table[++i] & 63L) << shift;
      if ((table[i] & 64) == 0) break;
    }
    lines += number % 2 == 0 ? number / 2 : -(number / 2);
  }
  return lines;
}

}  // namespace hf::trace::python

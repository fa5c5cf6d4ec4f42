// Where each release of CPython keeps what a stack needs. A layout does not change within a minor version.
#pragma once

#include <array>
#include <cstdint>

namespace hf::trace::python {

// Offsets in bytes, from each release's headers. Those in objects count from the end of the object's header.
struct Layout {
  unsigned minor;
  bool is_free_threaded;
  struct {
    std::uint8_t frame;  // In 3.11 and 3.12, a record on the C stack that leads to it.
  } thread;
  struct {
    std::uint8_t previous, code, position, owner;
  } frame;
  struct {
    std::uint8_t first_line, file, name, lines, instructions;
  } code;

  constexpr std::size_t header_bytes() const noexcept { return is_free_threaded ? 32 : 16; }
};

inline constexpr std::array layouts = {
    Layout{8, false, {24}, {24, 32, 104, 0}, {24, 88, 96, 104, 0}},
    Layout{9, false, {24}, {24, 32, 104, 0}, {24, 88, 96, 104, 0}},
    Layout{10, false, {24}, {24, 32, 96, 0}, {24, 88, 96, 104, 0}},
    Layout{11, false, {56}, {48, 32, 56, 68}, {56, 96, 104, 120, 168}},
    Layout{12, false, {56}, {8, 0, 56, 70}, {52, 96, 104, 120, 176}},
    Layout{13, false, {72}, {8, 0, 56, 70}, {52, 96, 104, 120, 184}},
    Layout{13, true, {72}, {8, 0, 56, 70}, {52, 96, 104, 120, 184}},
    Layout{14, false, {72}, {8, 0, 56, 74}, {52, 96, 104, 120, 192}},
    Layout{14, true, {72}, {8, 0, 56, 78}, {52, 96, 104, 120, 200}},
    Layout{15, false, {72}, {8, 0, 56, 74}, {52, 96, 104, 120, 192}},
};

}  // namespace hf::trace::python

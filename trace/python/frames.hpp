// Reads the calling thread's Python frames. An allocation may come while one is half made or half gone, so every read
// is checked, and what makes no sense is left out.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "core/trace_format.hpp"
#include "os/code_cache.hpp"
#include "trace/python/interpreter.hpp"

namespace hf::trace::python {

struct PlacedFrame {
  Frame frame;
  std::uintptr_t anchor;  // An address in the C frame that runs it. 0 for the evaluator's next, as before 3.11.
};

// Starts as zeros.
class FrameReader {
 public:
  // Innermost first. Valid until the next call.
  std::span<const PlacedFrame> read(const Interpreter& interpreter) noexcept;

 private:
  struct Known {
    std::uintptr_t return_address;  // Made of the code's address and the position in it.
    std::uint64_t identity;
    Frame frame;
  };

  // A frame that was met a moment ago. While its words are the same, so are its pages and its line.
  struct Seen {
    std::uintptr_t frame, code, position;
    std::pair<std::uintptr_t, std::uintptr_t> strings;
    Span name, file;  // Their marks.
    std::uint64_t identity;
    Frame place;
    bool is_checkable;  // By its identity.
  };

  struct Letters {
    std::uintptr_t start;
    std::size_t length, width;
  };

  bool is_readable(std::uintptr_t address, std::size_t length) noexcept;
  template <class Value = std::uintptr_t>
  Value load(std::uintptr_t address) noexcept;

  Letters letters_of(const Layout& layout, std::uintptr_t string) noexcept;
  Span marks_of(const Layout& layout, std::uintptr_t string) noexcept;
  std::string_view text_of(const Layout& layout, std::uintptr_t string, std::span<char> buffer) noexcept;
  long offset_in(const Layout& layout, std::uintptr_t frame, std::uintptr_t fields) noexcept;
  Frame describe(const Layout& layout, std::uintptr_t fields, long offset) noexcept;
  std::uint64_t identity_of(const Layout& layout, const Seen& seen) const noexcept;
  bool look_at(const Interpreter& interpreter, std::uintptr_t frame, Seen& seen) noexcept;
  const Frame* place_of(const Interpreter& interpreter, const Layout& layout, std::uintptr_t frame) noexcept;

  std::uint64_t cycles_at_check_, unloads_;
  std::array<std::uintptr_t, 256> readable_pages_;
  std::array<Seen, 512> seen_;
  std::array<PlacedFrame, max_frames * 3 / 4> frames_;
  std::array<char, max_name_bytes> name_, file_;
  CodeCache<Known, 1024> known_;
};

}  // namespace hf::trace::python

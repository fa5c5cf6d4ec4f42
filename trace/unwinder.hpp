// The calling thread's stack, with its Python frames in their places.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/trace_format.hpp"
#include "trace/native_stack.hpp"
#include "trace/python/frames.hpp"

namespace hf::trace {

// Starts as zeros, in a mapping of which a quiet thread touches little.
class Unwinder {
 public:
  // Returns the stack's hash, which is never 0.
  std::uint64_t walk() noexcept;

  // Those of the last walk: innermost first, without the library's own. Only a new stack needs them.
  std::span<const Frame> frames() noexcept;

  // For native frames that were walked at another time. Valid until the next call of either.
  std::span<const Frame> frames_at(std::span<const std::uintptr_t> return_addresses) noexcept;

  void forget_stack() noexcept { native_.forget(); }

 private:
  const python::Interpreter* interpreter_;
  std::span<const python::PlacedFrame> lines_;
  std::array<Frame, max_frames> frames_;
  NativeStack native_;
  python::FrameReader python_;
};

}  // namespace hf::trace

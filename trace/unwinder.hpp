// Walks the calling thread's stack, with its Python frames in their places. It opens nothing, and reads only what the
// kernel says is readable. It takes Lock::trace_modules for an address that it does not know yet, and never the
// loader's lock.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/trace_format.hpp"
#include "os/arch/frame_rule.hpp"
#include "os/code_cache.hpp"
#include "trace/python/frames.hpp"

namespace hf::trace {

// Starts as zeros, in a mapping of which a quiet thread touches little.
class Unwinder {
 public:
  struct Stack {
    std::span<const Frame> frames;  // Innermost first, without the library's own. Valid until the next walk.
    std::uint64_t hash;             // Never 0.
  };

  Stack walk() noexcept;

  void forget_stack() noexcept { readable_bytes_ = 0; }

 private:
  struct alignas(32) Known {
    std::uintptr_t return_address;
    Frame frame;
    FrameRule rule;
    std::uint32_t unloads : 31;  // How many there had been when it was learnt.
    bool is_interpreter : 1;
  };

  static void learn(Known& known, std::uintptr_t return_address, std::uint32_t unloads) noexcept;
  const Known& find(std::uintptr_t return_address, std::uint32_t unloads) noexcept;
  bool load(std::uintptr_t address, std::uintptr_t& value) noexcept;
  bool extend_readable(std::uintptr_t address) noexcept;

  std::uintptr_t readable_start_;
  std::size_t readable_bytes_;
  std::array<Frame, max_frames> frames_;
  CodeCache<Known, 2048> known_;
  python::FrameReader python_;
};

}  // namespace hf::trace

// The calling thread's native frames. It opens nothing, and reads only what the kernel says is readable. It takes
// the recorder's lock for an address that it does not know yet, and never the loader's lock.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/trace_format.hpp"
#include "os/arch/frame_rule.hpp"
#include "os/code_cache.hpp"

namespace hf::trace {

// Starts as zeros. The outer frames of one walk are mostly those of the last, and are then checked instead of unwound.
class NativeStack {
 public:
  struct Step {
    Registers at;
    const std::uintptr_t *return_slot, *fp_slot;  // Where its caller's were found.
    Frame frame;
    std::uint64_t hash;  // Of this frame and all outside it, but the library's own.
    bool is_own, is_interpreter;
    bool reaches_python;  // Whether it or one outside it is the interpreter's or generated code.
  };

  // Outermost first, never empty, and valid until the next walk.
  std::span<const Step> walk() noexcept;

  std::span<const Step> steps() const noexcept { return {steps_.data(), count_}; }

  void forget() noexcept { readable_bytes_ = count_ = 0; }

 private:
  struct alignas(32) Known {
    std::uintptr_t return_address;
    Frame frame;
    FrameRule rule;
    std::uint32_t unloads : 30;  // How many there had been when it was learnt.
    bool is_interpreter : 1, is_generated : 1;
  };

  static void learn(Known& known, std::uintptr_t return_address, std::uint32_t unloads) noexcept;
  const std::uintptr_t* readable_word(std::uintptr_t address) noexcept;
  bool extend_readable(std::uintptr_t address) noexcept;
  bool unwind(Registers& at, Step& step) noexcept;
  bool joins_last(const Registers& at, std::size_t& kept) const noexcept;
  void push(const Step& step) noexcept;

  std::uintptr_t readable_start_;
  std::size_t readable_bytes_;
  std::size_t count_;
  std::uint32_t unloads_;
  bool is_whole_;  // The last walk reached the stack's end, without leaving what is now known to be readable.
  std::array<Step, 4 * max_frames> steps_, inner_steps_;
  CodeCache<Known, 2048> known_;
};

}  // namespace hf::trace

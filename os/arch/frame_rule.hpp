// How to get from a frame to its caller's, read from a module's .eh_frame. Of the registers, only the stack and
// frame pointers and the return address matter.
#pragma once

#include <cstdint>

#include "os/arch/instructions.hpp"

namespace hf {

struct FrameRule {
  enum Base : std::uint8_t { sp, fp, cfa, link, none };

  std::int32_t cfa_offset = 0;
  std::int16_t fp_offset = 0, return_offset = 0;
  Base cfa_base = none;     // None in the outermost frame, and where the rule is beyond us.
  Base fp_base = none;      // None where fp is still the caller's.
  Base return_base = none;  // Other than the CFA only in a signal's frame, and in the one that it interrupted.
  bool cfa_is_loaded = false;
};

// `index` is the module's .eh_frame_hdr. `otherwise` is for an instruction that it has nothing on.
FrameRule find_frame_rule(const void* index, std::uintptr_t instruction, FrameRule otherwise = {}) noexcept;

struct Registers {
  std::uintptr_t fp, address, sp;
#ifdef __aarch64__
  std::uintptr_t link_place = 0;  // Where the kernel has saved the link register, in a frame that a signal interrupted.
#endif

  bool operator==(const Registers&) const = default;
};

// Of the function that this is written in.
[[gnu::always_inline, gnu::no_sanitize("address", "thread")]] inline Registers registers_of_caller() noexcept {
  const auto* const record = static_cast<const std::uintptr_t*>(__builtin_frame_address(0));
#if defined(__aarch64__) && defined(__clang__)
#error "clang's __builtin_dwarf_cfa is not the caller's stack pointer on aarch64; build with GCC."
#endif
  const void* const stack = arch::has_link_register ? __builtin_dwarf_cfa() : record + 2;
  return {record[0], arch::without_signature(record[1]), reinterpret_cast<std::uintptr_t>(stack)};
}

// `load` reads a word of the stack, and returns false if it cannot.
template <class Load>
[[gnu::always_inline]] inline bool step_to_caller(const FrameRule& rule, Registers& at, Load load) noexcept {
  if (rule.cfa_base == FrameRule::none) return false;
  std::uintptr_t cfa = (rule.cfa_base == FrameRule::sp ? at.sp : at.fp) + static_cast<std::uintptr_t>(rule.cfa_offset);
  if (rule.cfa_is_loaded && !load(cfa, cfa)) [[unlikely]]
    return false;
  const auto place = [&](FrameRule::Base base, std::int16_t offset) {
    if (base == FrameRule::cfa) [[likely]]
      return cfa + static_cast<std::uintptr_t>(offset);
    return (base == FrameRule::sp ? at.sp : at.fp) + static_cast<std::uintptr_t>(offset);
  };
  std::uintptr_t return_place = place(rule.return_base, rule.return_offset);
  // Only a signal's frame may lead to a lower stack.
  bool may_go_on = cfa > at.sp || rule.cfa_is_loaded;
#ifdef __aarch64__
  if (rule.return_base == FrameRule::link) may_go_on = (return_place = at.link_place) != 0;
  at.link_place = rule.return_base == FrameRule::sp ? return_place - 16 : 0;
#endif
  if (!may_go_on || !load(return_place, at.address)) return false;
  if (rule.fp_base != FrameRule::none && !load(place(rule.fp_base, rule.fp_offset), at.fp)) return false;
  at.address = arch::without_signature(at.address);
  at.sp = cfa;
  return true;
}

}  // namespace hf

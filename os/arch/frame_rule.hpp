// How to get from a frame to its caller's, read from a module's .eh_frame. Only rsp, rbp and the return address matter.
#pragma once

#include <cstdint>

namespace hf {

struct FrameRule {
  enum Base : std::uint8_t { rsp, rbp, cfa, none };

  std::int32_t cfa_offset = 0;
  std::int16_t rbp_offset = 0, return_offset = 0;
  Base cfa_base = none;     // None in the outermost frame, and where the rule is beyond us.
  Base rbp_base = none;     // None where rbp is still the caller's.
  Base return_base = none;  // Other than the CFA only in a signal's frame.
  bool cfa_is_loaded = false;
};

// `index` is the module's .eh_frame_hdr.
FrameRule find_frame_rule(const void* index, std::uintptr_t instruction) noexcept;

struct Registers {
  std::uintptr_t rbp, address, rsp;

  bool operator==(const Registers&) const = default;
};

[[gnu::no_sanitize("address", "thread")]] inline Registers registers_of_caller(const void* own_frame) noexcept {
  const auto* const words = static_cast<const std::uintptr_t*>(own_frame);
  return {words[0], words[1], reinterpret_cast<std::uintptr_t>(words + 2)};
}

// `load` reads a word of the stack, and returns false if it cannot.
template <class Load>
[[gnu::always_inline]] inline bool step_to_caller(const FrameRule& rule, Registers& at, Load load) noexcept {
  if (rule.cfa_base == FrameRule::none) return false;
  std::uintptr_t cfa =
      (rule.cfa_base == FrameRule::rsp ? at.rsp : at.rbp) + static_cast<std::uintptr_t>(rule.cfa_offset);
  if (rule.cfa_is_loaded && !load(cfa, cfa)) [[unlikely]]
    return false;
  const auto place = [&](FrameRule::Base base, std::int16_t offset) {
    if (base == FrameRule::cfa) [[likely]]
      return cfa + static_cast<std::uintptr_t>(offset);
    return (base == FrameRule::rsp ? at.rsp : at.rbp) + static_cast<std::uintptr_t>(offset);
  };
  // Only a signal's frame may lead to a lower stack.
  if (cfa <= at.rsp && !rule.cfa_is_loaded) return false;
  if (!load(place(rule.return_base, rule.return_offset), at.address)) return false;
  if (rule.rbp_base != FrameRule::none && !load(place(rule.rbp_base, rule.rbp_offset), at.rbp)) return false;
  at.rsp = cfa;
  return true;
}

}  // namespace hf

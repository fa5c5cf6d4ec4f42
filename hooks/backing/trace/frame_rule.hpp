// How to get from a frame to its caller's, read from a module's .eh_frame. Only rsp, rbp and the return address matter.
#pragma once

#include <cstdint>

namespace hf::trace {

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

}  // namespace hf::trace

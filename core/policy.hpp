// Policies, and the decisions that follow from them alone.
#pragma once

#include <hugefirst/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/text.hpp"

namespace hf {

enum class PageRule { huge_first, huge_only, normal_only, off, by_density };

struct Policy {
  static constexpr std::uint32_t bandwidth_bits = HUGEFIRST_LOW_BAND_WIDTH | HUGEFIRST_HIGH_BAND_WIDTH;

  std::uint32_t value = HUGEFIRST_HUGE_FIRST;

  constexpr std::uint32_t kind() const noexcept { return value & ~bandwidth_bits; }
  constexpr bool is_off() const noexcept { return kind() == HUGEFIRST_OFF; }
  constexpr bool is_auto() const noexcept { return kind() == HUGEFIRST_AUTO; }
  constexpr bool is_valid() const noexcept { return kind() <= HUGEFIRST_NORMAL_ONLY_P2P || is_off() || is_auto(); }
  constexpr bool is_p2p() const noexcept {
    return kind() >= HUGEFIRST_HUGE_FIRST_P2P && kind() <= HUGEFIRST_NORMAL_ONLY_P2P;
  }
  constexpr PageRule page_rule() const noexcept {
    return is_off() ? PageRule::off : is_auto() ? PageRule::by_density : static_cast<PageRule>(kind() % 3);
  }

  constexpr bool operator==(const Policy&) const = default;
};

enum class Pages { normal, huge_or_normal, huge };

// Device and pinned blocks take auto as huge_first.
constexpr Pages pages_for(Policy policy, std::size_t size, std::size_t threshold_bytes) noexcept {
  if (policy.page_rule() == PageRule::huge_only) return Pages::huge;
  return (policy.page_rule() == PageRule::huge_first || policy.is_auto()) && size > threshold_bytes
             ? Pages::huge_or_normal
             : Pages::normal;
}

// A macro, so that it can be joined to other literals.
#define HF_POLICY_SPELLINGS                                                                                        \
  "huge_first, huge_only, normal_only, each also with _p2p, auto or off; |low_band_width or |high_band_width may " \
  "follow"

std::optional<Policy> parse_policy(std::string_view text) noexcept;

// The spelling that parse_policy reads back.
Text<64> policy_name(Policy policy) noexcept;

}  // namespace hf

#include "core/policy.hpp"

#include <array>

namespace hf {
namespace {

struct Name {
  std::string_view text;
  std::uint32_t value;
};

constexpr std::array names = {
    Name{"huge_first", HUGEFIRST_HUGE_FIRST},
    Name{"huge_only", HUGEFIRST_HUGE_ONLY},
    Name{"normal_only", HUGEFIRST_NORMAL_ONLY},
    Name{"huge_first_p2p", HUGEFIRST_HUGE_FIRST_P2P},
    Name{"huge_only_p2p", HUGEFIRST_HUGE_ONLY_P2P},
    Name{"normal_only_p2p", HUGEFIRST_NORMAL_ONLY_P2P},
    Name{"auto", HUGEFIRST_AUTO},
    Name{"off", HUGEFIRST_OFF},
    Name{"low_band_width", HUGEFIRST_LOW_BAND_WIDTH},
    Name{"high_band_width", HUGEFIRST_HIGH_BAND_WIDTH},
};

std::optional<Policy> parse_part(std::string_view text) noexcept {
  if (const auto number = parse_number(text)) {
    const Policy policy{static_cast<std::uint32_t>(*number)};
    return *number == policy.value && policy.is_valid() ? std::optional(policy) : std::nullopt;
  }
  if (text.starts_with('-')) return std::nullopt;
  for (const std::string_view prefix : {"MxBase::", "MX_MEM_MALLOC", "MX_MEM_TYPE"}) {
    text = after_name(text, prefix).value_or(text);
  }
  for (const Name& name : names) {
    if (same_name(text, name.text)) return Policy{name.value};
  }
  return std::nullopt;
}

std::string_view name_of(std::uint32_t value) noexcept {
  for (const Name& name : names) {
    if (name.value == value) return name.text;
  }
  return "invalid";
}

}  // namespace

std::optional<Policy> parse_policy(std::string_view text) noexcept {
  text = trim(text);
  if (text.empty() || text.ends_with('|')) return std::nullopt;
  std::optional<std::uint32_t> kind;
  std::uint32_t bits = 0;
  while (!text.empty()) {
    const auto part = parse_part(trim(take_until(text, "|")));
    if (!part) return std::nullopt;
    bits |= part->value & Policy::bandwidth_bits;
    if (part->value != 0 && part->kind() == 0) continue;
    // The low byte is an enumeration: huge_only|normal_only would add up to huge_first_p2p.
    if (kind && *kind != part->kind()) return std::nullopt;
    kind = part->kind();
  }
  return Policy{kind.value_or(HUGEFIRST_HUGE_FIRST) | bits};
}

Text<64> policy_name(Policy policy) noexcept {
  return Text<64>(name_of(policy.kind()), (policy.value & HUGEFIRST_LOW_BAND_WIDTH) != 0 ? "|low_band_width" : "",
                  (policy.value & HUGEFIRST_HIGH_BAND_WIDTH) != 0 ? "|high_band_width" : "");
}

}  // namespace hf

// What settling does with a range of host memory.
#pragma once

#include <hugefirst/types.h>

#include <cstdint>
#include <optional>

#include "core/text.hpp"

namespace hf {

enum class Settle : std::uint8_t {
  pageable = HUGEFIRST_SETTLE_PAGEABLE,
  lock = HUGEFIRST_SETTLE_LOCK,
  pin = HUGEFIRST_SETTLE_PIN
};

inline std::optional<Settle> parse_settle(std::string_view text) noexcept {
  if (same_name(text, "pageable") || same_name(text, "off") || same_name(text, "none")) return Settle::pageable;
  if (same_name(text, "lock") || same_name(text, "locked")) return Settle::lock;
  if (same_name(text, "pin") || same_name(text, "pinned")) return Settle::pin;
  return std::nullopt;
}

}  // namespace hf

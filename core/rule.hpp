// The language of HUGEFIRST_RULES, whose conditions a hook's `match` shares.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/placement.hpp"
#include "core/policy.hpp"
#include "core/program.hpp"
#include "core/settle.hpp"
#include "core/size.hpp"
#include "core/space.hpp"

namespace hf {

inline constexpr std::size_t max_rules = 64;

// Beside the spaces of the C headers. Only a rule that names it matches shared memory, and no hook does.
inline constexpr std::uint32_t shared_memory_bit = 0x100;

// Views point into the parsed text.
struct Match {
  std::uint32_t spaces = every_space;
  std::int32_t device = -1;  // Any, and host memory too.
  std::size_t min_bytes = 0;
  std::size_t max_bytes = unlimited;
  std::string_view caller;   // A wildcard pattern; empty for any.
  std::string_view program;  // The same.

  // Everything but the caller, which is costly to find.
  constexpr bool admits(std::uint32_t space, std::size_t size, std::int32_t ordinal) const noexcept {
    return (spaces & space) != 0 && size >= min_bytes && size <= max_bytes && (device < 0 || device == ordinal);
  }
  constexpr bool admits_host() const noexcept { return (spaces & HUGEFIRST_HOST) != 0 && device < 0; }
  bool admits_module(std::string_view path) const noexcept { return path_matches(caller, path); }

  // In another program it admits nothing.
  void narrow_to(const Program& running) noexcept {
    if (!program.empty() && !running.is_named(program)) spaces = 0;
  }
};

struct Rule {
  Match match;
  std::optional<Policy> policy;
  std::optional<Settle> settle;
  Placement placement;
  std::string_view text;
};

struct SyntaxError {
  std::string_view problem;
  std::string_view at;  // The part of the text that is wrong.
};

std::optional<SyntaxError> parse_match(std::string_view text, Match& match) noexcept;
std::optional<SyntaxError> parse_rule(std::string_view text, Rule& rule) noexcept;

// Takes the next entry, up to a ';' outside quotes, off `rest`. Empty at the end.
std::string_view take_entry(std::string_view& rest) noexcept;

// Takes the next word, or the text between a pair of quotes, off `rest`. Nothing if a quote is left open.
std::optional<std::string_view> take_word(std::string_view& rest) noexcept;

// Says which rule of a list is wrong, and where. False if one is.
bool check_rules(std::string_view list, Writer& complaint) noexcept;

}  // namespace hf

// On which NUMA nodes a block's pages go.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/text.hpp"

namespace hf {

// The most that Linux can have.
inline constexpr std::size_t max_nodes = 1024;

struct Placement {
  enum class Kind : std::uint16_t {
    usual,  // By the thread's policy.
    local,  // The node of the thread that first touches each page.
    interleave,
    node,
  };

  Kind kind = Kind::usual;
  std::uint16_t node = 0;

  constexpr bool is_chosen() const noexcept { return kind != Kind::usual; }

  // Each has its own, below 2048.
  constexpr std::uint16_t number() const noexcept { return static_cast<std::uint16_t>(static_cast<int>(kind) + node); }
};

inline std::optional<Placement> parse_placement(std::string_view text) noexcept {
  if (text.starts_with('-')) return std::nullopt;
  if (is_any_of(text, {"local", "localalloc"})) return Placement{Placement::Kind::local};
  if (is_any_of(text, {"interleave", "interleaved"})) return Placement{Placement::Kind::interleave};
  const auto node = parse_number(after_name(text, "node").value_or(text));
  if (!node || *node >= max_nodes) return std::nullopt;
  return Placement{Placement::Kind::node, static_cast<std::uint16_t>(*node)};
}

}  // namespace hf

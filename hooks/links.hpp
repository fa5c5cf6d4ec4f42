// Hooks, and the immutable lists of them that requests and blocks travel along.
//
// A list is made once and shared: the same hook in front of the same tail is always the same link. So readers need no
// lock, nothing is ever freed, and a block's whole way back fits in a link's number.
#pragma once

#include <hugefirst/hook.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/rule.hpp"

namespace hf {

enum class Origin : std::uint8_t { built_in, user };

struct Hook {
  hugefirst_hook api;
  Match match;  // api.spaces, api.min_size and api.match together.
  Origin origin;
};

}  // namespace hf

struct hugefirst_next {
  const hf::Hook* hook;
  const hugefirst_next* next;  // Null after a space's built-in hook.

  mutable std::atomic<const hugefirst_next*> first_in_front;  // The links whose `next` this is,
  const hugefirst_next* sibling;                              // chained through here.
};

namespace hf {

using Link = hugefirst_next;

namespace links {

inline constexpr std::size_t capacity = std::size_t{1} << 14U;

// Number 0 is unused, and stands for "no release chain".
inline constinit std::array<Link, capacity> table{};

// The end of the way back for a block that a user's hook served. Its hook does nothing.
inline constexpr Link* nowhere = &table[1];

// The end of each space's chain.
constexpr Link* last(Space space) noexcept { return &table[2 + bit(space) / 2]; }

inline std::uint32_t number_of(const Link* link) noexcept { return static_cast<std::uint32_t>(link - table.data()); }

// Null once the table is full.
const Link* prepend(const Hook* hook, const Link* tail) noexcept;

}  // namespace links
}  // namespace hf

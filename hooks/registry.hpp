// Which hooks are on the chain, and in what order.
#pragma once

#include <atomic>
#include <cstddef>

#include "core/space.hpp"
#include "core/text.hpp"
#include "hooks/links.hpp"

namespace hf::registry {

inline constexpr std::size_t max_active_hooks = 64;
inline constexpr std::size_t max_distinct_hooks = 1024;
inline constexpr std::size_t max_match_bytes = 255;

// The start of each space's chain.
inline constinit PerSpace<std::atomic<const Link*>> chains{};

// The start of the host's chain, if that is a user's hook which wants every request, and nothing is traced.
inline constinit std::atomic<const Link*> catch_all = nullptr;

// Set at exit, before the destructors of users' hooks run. No hook of theirs is called after that.
inline constinit std::atomic<bool> is_closed = false;

// At start-up: the hook that serves whatever reaches the end of a space's chain.
void set_last_hook(Space space, const hugefirst_hook& hook) noexcept;

struct Added {
  int status;
  bool is_new;  // Never registered before.
};

// Says what is wrong with a hook that it refuses.
Added add(const hugefirst_hook& hook, Origin origin, Writer& complaint) noexcept;
int remove(const hugefirst_hook& hook) noexcept;

std::size_t active_count() noexcept;

// Removes the hooks that were added since there were this many.
void truncate(std::size_t count) noexcept;

// After a trace has begun or ended.
void refresh() noexcept;

bool has_had_user_hooks() noexcept;

}  // namespace hf::registry

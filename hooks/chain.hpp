// A request's trip down the chain, and a block's trip back. Inline, because a hook on every malloc pays for each step.
#pragma once

#include <hugefirst/hook.h>

#include "core/policy.hpp"
#include "hooks/backing/caller.hpp"
#include "hooks/backing/config.hpp"
#include "hooks/backing/counters.hpp"
#include "hooks/backing/loader.hpp"
#include "hooks/backing/thread_state.hpp"
#include "hooks/registry.hpp"
#include "hooks/routes.hpp"

namespace hf::chain {

// A request under the policy that is in force for this thread.
inline hugefirst_request request_for(Space space, std::size_t size, std::size_t alignment,
                                     const void* caller) noexcept {
  const std::optional<Policy>& scoped = this_thread.scope_policy[space];
  return {.size = size,
          .alignment = alignment,
          .policy = (scoped ? *scoped : config.policy(space)).value,
          .space = bit(space),
          .call = HUGEFIRST_CALL_PLAIN,
          .flags = scoped ? std::uint32_t{HUGEFIRST_REQUEST_OWN_POLICY} : 0,
          .device = -1,
          .stream = nullptr,
          .caller = caller};
}

inline bool hooks_are_gone() noexcept {
  return this_thread.has_left_hooks || registry::is_closed.load(std::memory_order_relaxed);
}

// Runs the first hook from `link` on that wants the request.
int pass(const Link* link, hugefirst_request& request, hugefirst_block& block) noexcept;

// Sends a block back along its route, which the caller has taken out of the table.
inline void release(const Route& route, Space space, void* address, Call& call) noexcept {
  const Link* link = route.link == nullptr ? links::last(space) : route.link;
  if (hooks_are_gone()) [[unlikely]] {
    link = route.is_foreign ? links::nowhere : links::last(space);
  }
  hugefirst_block block{address, route.size, bit(space), 0};
  call.route = nullptr;
  const OwnWork own(call);
  link->hook->api.release(link->hook->api.context, &block, link->next);
}

// Checks a block that a hook served or changed, and gives it back if it cannot stand for the request.
int check_changed_block(const hugefirst_request& asked, hugefirst_block& block, Route& route, Call& call) noexcept;

struct Result {
  int status;
  Route route;  // For the caller to put in the table, if it has a link.
};

// The whole trip, for a call of the program's or of a hook's own.
[[gnu::always_inline]] inline Result allocate(Space space, const hugefirst_request& asked, hugefirst_block& block,
                                              Call& call) noexcept {
  const bool is_own = this_thread.call != nullptr;
  const bool skips_hooks = is_own || hooks_are_gone() || loader::loader_code.contains(asked.caller) ||
                           loader::driver_code.contains(asked.caller);
  const Link* const front = skips_hooks ? links::last(space) : registry::chains[space].load(std::memory_order_acquire);
  hugefirst_request request = asked;
  block = {nullptr, asked.size, bit(space), 0};

  Result result{};
  {
    const OwnWork own(call);
    result.status = pass(front, request, block);
  }
  if (result.status == HUGEFIRST_OK && call.seen_by_users) {
    result.route = {call.route, block.size, block.address != call.builtin_block || block.address == nullptr};
    if (result.route.is_foreign || block.size < asked.size || !is_aligned(block.address, asked.alignment))
        [[unlikely]] {
      result.status = check_changed_block(asked, block, result.route, call);
    }
    if (!result.route.is_foreign && call.route == links::last(space)) result.route.link = nullptr;
  }

  if (is_own) return result;
  if (result.status != HUGEFIRST_OK) {
    count(space, Counter::failures);
  } else if (space != Space::host || asked.size > max_small_bytes) {
    count(space, Counter::allocations);
  } else if (counts_small_blocks) {
    tally_allocation();
  }
  return result;
}

}  // namespace hf::chain

// A request's dispatch down the chain, and a block's way back.
#pragma once

#include <hugefirst/hook.h>

#include "core/policy.hpp"
#include "hooks/caller.hpp"
#include "hooks/dispatch.hpp"
#include "hooks/registry.hpp"
#include "hooks/release_chains.hpp"
#include "os/loader.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"

namespace hf::chain {

// A request under the policy that is in force for this thread.
inline hugefirst_request request_for(Space space, std::size_t size, std::size_t alignment,
                                     const void* caller) noexcept {
  const std::optional<Policy>& scoped = hook_thread.scope_policy[space];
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

// The loader and the driver allocate with their own locks held, where a hook could not call them.
inline bool is_in_locked_code(const void* caller) noexcept {
  return loader::loader_code.contains(caller) || loader::driver_code.contains(caller);
}

inline bool hooks_are_gone() noexcept {
  return hook_thread.has_left_hooks || registry::is_closed.load(std::memory_order_relaxed);
}

// Runs the first hook from `link` on that wants the request.
[[gnu::noinline]] int pass(const Link* link, hugefirst_request& request, hugefirst_block& block) noexcept;

// Whether the statistics would miss a block: a hook has served it from memory that is none of our blocks.
bool is_served_from_elsewhere(const ReleaseChain& release_chain, Space space, const void* address) noexcept;

// Sends a block back along its release chain, which the caller has taken out of the table.
inline void release(const ReleaseChain& release_chain, Space space, void* address, Dispatch& dispatch) noexcept {
  const Link* link = release_chain.link == nullptr ? links::last(space) : release_chain.link;
  if (hooks_are_gone()) [[unlikely]] {
    link = release_chain.is_foreign ? links::nowhere : links::last(space);
  }
  if (release_chain.is_foreign && is_served_from_elsewhere(release_chain, space, address)) [[unlikely]]
    remove_bytes(space, release_chain.size);
  hugefirst_block block{address, release_chain.size, bit(space), 0};
  dispatch.progress.release_chain = nullptr;
  const DispatchScope scope(dispatch);
  link->hook->api.release(link->hook->api.context, &block, link->next);
}

// Once a hook has returned a block: puts the hook on the block's way back.
int join_release_chain(const Link* link, hugefirst_block& block, Dispatch& dispatch) noexcept;

struct Result {
  int status;
  ReleaseChain release_chain;  // For the caller to put in the table, if it has a link.
};

// Once the first hook has returned: checks what users' hooks have made of the block, and counts the call.
Result conclude(int status, const hugefirst_request& asked, hugefirst_block& block, Dispatch& dispatch) noexcept;

// The whole dispatch, for a call of the program's or of a hook's own.
Result allocate(const hugefirst_request& asked, hugefirst_block& block, Dispatch& dispatch) noexcept;

// Puts a finished dispatch of the program's in the trace. `context` is the ID of the one that takes the block with it.
void record(int status, const hugefirst_request& asked, const hugefirst_block& block, const Dispatch& dispatch,
            std::uint64_t context = 0) noexcept;

}  // namespace hf::chain

#include "hooks/chain.hpp"

#include "os/warn.hpp"
#include "runtime/locks.hpp"
#include "trace/recorder.hpp"

namespace hf::chain {
namespace {

bool wants(const Hook& hook, const hugefirst_request& request) noexcept {
  return (request.call == HUGEFIRST_CALL_PLAIN || (hook.api.flags & HUGEFIRST_HOOK_ALL_CALLS) != 0) &&
         matches(hook.match, request);
}

[[gnu::cold]] int refuse(const hugefirst_request& request, std::string_view fault) noexcept {
  static constinit WarnOnce warn_once;
  warn_once("a hook ", fault, ", so a request for ", Bytes{request.size}, " failed");
  return HUGEFIRST_ERROR_INVALID_ARGUMENT;
}

int serve(const Link* link, hugefirst_request& request, hugefirst_block& block, Dispatch& dispatch) noexcept {
  if (dispatch.progress.seen_by_users && (!Policy{request.policy}.is_valid() || !is_power_of_two(request.alignment)))
      [[unlikely]] {
    return refuse(request, "set a policy or an alignment that does not exist");
  }
  const int status = link->hook->api.allocate(nullptr, &request, &block, nullptr);
  if (status == HUGEFIRST_OK) {
    dispatch.progress.release_chain = link;
    dispatch.progress.builtin_block = block.address;
  }
  return status;
}

// Checks a block that a hook served or changed, and gives it back if it cannot stand for the request.
int check_changed_block(const hugefirst_request& asked, hugefirst_block& block, ReleaseChain& release_chain,
                        Dispatch& dispatch) noexcept {
  const auto space = static_cast<Space>(asked.space);
  if (block.address == nullptr) {
    // A stream-ordered or pinned request for no bytes succeeds so. Otherwise the hook means that it has no memory.
    release_chain = {};
    return asked.size == 0 && space != Space::host ? HUGEFIRST_OK : HUGEFIRST_ERROR_OUT_OF_MEMORY;
  }
  std::string_view fault;
  if (block.size < asked.size) {
    fault = "returned a block that is too small";
  } else if (!is_aligned(block.address, asked.alignment)) {
    fault = "returned a block that is not aligned as asked";
  } else if (asked.call != HUGEFIRST_CALL_PLAIN) {
    fault = "served a kind of call that only the driver can serve";
  } else if (release_chain.link == links::last(space)) {
    fault = "changed a block's address and has no release function";
    block.address = dispatch.progress.builtin_block;
  } else {
    block.flags |= HUGEFIRST_BLOCK_FROM_HOOK;
    if (space != Space::host || asked.size > max_small_bytes || counts_small_blocks) {
      count(space, Counter::hook_allocations);
    }
    if (is_served_from_elsewhere(release_chain, space, block.address)) add_bytes(space, release_chain.size);
    return HUGEFIRST_OK;
  }
  Dispatch undo{.arguments = {.release = dispatch.arguments.release}};
  release({release_chain.link, release_chain.size, false}, space, block.address, undo);
  release_chain = {};
  return refuse(asked, fault);
}

}  // namespace

// A small block may be one of jemalloc's, and a hook gets device memory only by calls that are counted.
bool is_served_from_elsewhere(const ReleaseChain& release_chain, Space space, const void* address) noexcept {
  if (space != Space::host || release_chain.size <= max_small_bytes || page_map::use_of(address) != Granule::Use::none)
    return false;
  const Link* end = release_chain.link;
  while (end != nullptr && end->next != nullptr) end = end->next;
  return end == links::nowhere;
}

int pass(const Link* link, hugefirst_request& request, hugefirst_block& block) noexcept {
  Dispatch& dispatch = *hook_thread.dispatch;
  dispatch.progress.release_chain = links::nowhere;
  if (dispatch.result.has_resized) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  block.size = request.size;
  while (link->next != nullptr && !wants(*link->hook, request)) link = link->next;
  if (link->next == nullptr) return serve(link, request, block, dispatch);

  const Hook& hook = *link->hook;
  if (hook.origin == Origin::user) dispatch.progress.seen_by_users = true;
  if (hook.api.release != nullptr) dispatch.progress.has_releasing_hook = true;
  HF_ASSERT(locks::holds_none_from(first_inner_lock));
  const int status = hook.api.allocate(hook.api.context, &request, &block, link->next);
  return status == HUGEFIRST_OK ? join_release_chain(link, block, dispatch) : status;
}

int join_release_chain(const Link* link, hugefirst_block& block, Dispatch& dispatch) noexcept {
  const hugefirst_hook& hook = link->hook->api;
  const Link* const tail = dispatch.progress.release_chain;
  if (hook.release == nullptr) return HUGEFIRST_OK;
  // The way back lacks the hooks that let the request by, so it may be a list of its own.
  dispatch.progress.release_chain = tail == link->next ? link : links::prepend(link->hook, tail);
  if (dispatch.progress.release_chain != nullptr) return HUGEFIRST_OK;
  hook.release(hook.context, &block, tail);
  dispatch.progress.release_chain = links::nowhere;
  return HUGEFIRST_ERROR_TOO_MANY_HOOKS;
}

Result conclude(int status, const hugefirst_request& asked, hugefirst_block& block, Dispatch& dispatch) noexcept {
  const Space space{asked.space};
  ReleaseChain release_chain;
  if (dispatch.result.has_resized) {
    // The old block is gone, so it is too late for a hook to refuse.
    status = HUGEFIRST_OK;
    block.address = dispatch.progress.builtin_block;
  } else if (status == HUGEFIRST_OK && dispatch.progress.seen_by_users) {
    release_chain = {dispatch.progress.release_chain, block.size,
                     block.address != dispatch.progress.builtin_block || block.address == nullptr};
    if (release_chain.is_foreign || block.size < asked.size || !is_aligned(block.address, asked.alignment)) {
      status = check_changed_block(asked, block, release_chain, dispatch);
    }
    if (!release_chain.is_foreign && dispatch.progress.release_chain == links::last(space))
      release_chain.link = nullptr;
  }

  if (this_thread.is_reentrant) return {status, release_chain};
  if (status != HUGEFIRST_OK) {
    count(space, Counter::failures);
  } else if (space != Space::host || asked.size > max_small_bytes) {
    count(space, Counter::allocations);
  } else if (counts_small_blocks) {
    count_small_allocation();
  }
  return {status, release_chain};
}

Result allocate(const hugefirst_request& asked, hugefirst_block& block, Dispatch& dispatch) noexcept {
  const Space space{asked.space};
  const Link* const front = !this_thread.is_reentrant && !hooks_are_gone() && !is_in_locked_code(asked.caller)
                                ? registry::chains[space].load(std::memory_order_acquire)
                                : links::last(space);
  hugefirst_request request = asked;
  block = {nullptr, asked.size, asked.space, 0};
  int status = HUGEFIRST_OK;
  {
    const DispatchScope scope(dispatch);
    status = pass(front, request, block);
  }
  dispatch.result.policy = request.policy;
  return conclude(status, asked, block, dispatch);
}

void record(int status, const hugefirst_request& asked, const hugefirst_block& block, const Dispatch& dispatch,
            std::uint64_t context) noexcept {
  if (!trace::is_on || this_thread.is_reentrant) return;
  trace::Attributes attributes{asked.space, asked.call, asked.device, dispatch.result.policy, 0, context};
  if (status != HUGEFIRST_OK) return trace::note_failure(attributes, asked.size, status);
  if (!dispatch.arguments.is_traced) return;
  attributes.flags =
      (block.flags & ~std::uint32_t{HUGEFIRST_BLOCK_ZEROED}) | (dispatch.result.was_cache_hit ? trace::cache_hit : 0);
  trace::note_allocation(attributes, asked.size,
                         dispatch.result.serial != 0 ? to_pointer(dispatch.result.serial) : block.address);
}

}  // namespace hf::chain

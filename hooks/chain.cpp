#include "hooks/chain.hpp"

#include <bit>
#include <utility>

#include "core/warn.hpp"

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

int serve(const Link* link, hugefirst_request& request, hugefirst_block& block, Call& call) noexcept {
  if (call.seen_by_users && (!Policy{request.policy}.is_valid() || !std::has_single_bit(request.alignment)))
      [[unlikely]] {
    return refuse(request, "set a policy or an alignment that does not exist");
  }
  const int status = link->hook->api.allocate(nullptr, &request, &block, nullptr);
  if (status == HUGEFIRST_OK) {
    call.route = link;
    call.builtin_block = block.address;
  }
  return status;
}

// The hook joins the block's way back, on which the hooks that let the request by are missing.
[[gnu::noinline]] int join_route(const Link* link, hugefirst_block& block, Call& call) noexcept {
  const Link* const tail = call.route;
  call.route = links::prepend(link->hook, tail);
  if (call.route != nullptr) return HUGEFIRST_OK;
  link->hook->api.release(link->hook->api.context, &block, tail);
  call.route = links::nowhere;
  return HUGEFIRST_ERROR_TOO_MANY_HOOKS;
}

}  // namespace

int pass(const Link* link, hugefirst_request& request, hugefirst_block& block) noexcept {
  Call& call = *this_thread.call;
  call.route = links::nowhere;
  block.size = request.size;
  while (link->next != nullptr && !wants(*link->hook, request)) link = link->next;
  if (link->next == nullptr) return serve(link, request, block, call);

  const Hook& hook = *link->hook;
  if (hook.origin == Origin::user) call.seen_by_users = true;
  const int status = hook.api.allocate(hook.api.context, &request, &block, link->next);
  if (status != HUGEFIRST_OK || hook.api.release == nullptr) return status;
  if (call.route != link->next) return join_route(link, block, call);
  call.route = link;
  return HUGEFIRST_OK;
}

int check_changed_block(const hugefirst_request& asked, hugefirst_block& block, Route& route, Call& call) noexcept {
  const auto space = static_cast<Space>(asked.space);
  if (block.address == nullptr) {
    // A stream-ordered or pinned request for no bytes succeeds so. Otherwise the hook means that it has no memory.
    route = {};
    return asked.size == 0 && space != Space::host ? HUGEFIRST_OK : HUGEFIRST_ERROR_OUT_OF_MEMORY;
  }
  std::string_view fault;
  if (block.size < asked.size) {
    fault = "returned a block that is too small";
  } else if (!is_aligned(block.address, asked.alignment)) {
    fault = "returned a block that is not aligned as asked";
  } else if (asked.call != HUGEFIRST_CALL_PLAIN) {
    fault = "served a kind of call that only the driver can serve";
  } else if (route.link == links::last(space)) {
    fault = "changed a block's address and has no release function";
    block.address = call.builtin_block;
  } else {
    block.flags |= HUGEFIRST_BLOCK_FROM_HOOK;
    if (space != Space::host || asked.size > max_small_bytes || counts_small_blocks) {
      count(space, Counter::hook_allocations);
    }
    return HUGEFIRST_OK;
  }
  Call undo{.release = call.release};
  release(route, space, block.address, undo);
  route = {};
  return refuse(asked, fault);
}

}  // namespace hf::chain

int hugefirst_next_allocate(const hugefirst_next* next, hugefirst_request* request, hugefirst_block* block) {
  return hf::chain::pass(next, *request, *block);
}

void hugefirst_next_release(const hugefirst_next* next, hugefirst_block* block) {
  using namespace hf;
  Call& call = *this_thread.call;
  if (call.route != nullptr) [[unlikely]] {
    // Inside allocate(), `next` is the rest of the chain, and not the way that this block came.
    const Link* const way_back = std::exchange(call.route, links::nowhere);
    call.builtin_block = nullptr;
    Call undo{.release = call.release};
    return chain::release({way_back, block->size, false}, static_cast<Space>(block->space), block->address, undo);
  }
  next->hook->api.release(next->hook->api.context, block, next->next);
}

int hugefirst_next_has_block(const hugefirst_next* next) { return next != hf::links::nowhere ? 1 : 0; }

const void* hugefirst_caller(const hugefirst_request* request) { return hf::find_caller(*request); }

#include "hooks/host.hpp"

#include <cstring>

#include "hooks/built_in_hook.hpp"
#include "host/malloc/allocator.hpp"
#include "trace/recorder.hpp"

namespace hf::host_hook {
namespace {

int serve(void* /*context*/, hugefirst_request* request, hugefirst_block* block,
          const hugefirst_next* /*next*/) noexcept {
  auto& [arguments, progress, result] = *hook_thread.dispatch;
  const host::Allocation made = host::allocate(
      {.size = request->size,
       .alignment = request->alignment,
       .policy = Policy{request->policy},
       .fill = (request->flags & HUGEFIRST_REQUEST_ZEROED) != 0 ? host::Fill::zeros : host::Fill::none,
       .old_block = progress.has_releasing_hook ? nullptr : arguments.old_block,
       .caller = request->caller,
       .settle = arguments.settle,
       .placement = arguments.placement,
       .is_inspected_on_free = progress.has_releasing_hook,
       // Users' hooks may count on whole granules, as may a program that names the policy.
       .starts_on_granule = progress.seen_by_users || (request->flags & HUGEFIRST_REQUEST_OWN_POLICY) != 0});
  if (made.address == nullptr) return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  block->address = made.address;
  block->flags = made.flags;
  result.has_resized = made.was_resized;
  result.was_cache_hit = made.was_cache_hit;
  result.is_untouched = made.is_untouched && !progress.seen_by_users;
  return HUGEFIRST_OK;
}

}  // namespace

constinit const hugefirst_hook hook = built_in_hook(
    Space::host, serve, [](void*, hugefirst_block* block, const hugefirst_next*) { host::release(block->address); });

int allocate(const hugefirst_request& request, Dispatch& dispatch, void*& address) noexcept {
  const os::SavedErrno saved;
  hugefirst_block block;
  trace::TentativeRelease old_block(Space::host, dispatch.arguments.old_block);
  const int status = hand_out(chain::allocate(request, block, dispatch), request, block);
  if (!dispatch.result.has_resized) old_block.undo();
  chain::record(status, request, block, dispatch);
  if (status == HUGEFIRST_OK) address = block.address;
  return status;
}

void release(void* block) noexcept {
  const os::SavedErrno saved;
  Dispatch dispatch;
  trace::note_release(Space::host, block);
  chain::release(release_chains::get_host(block, release_chains::Then::remove), Space::host, block, dispatch);
}

int hand_out(chain::Result result, const hugefirst_request& request, const hugefirst_block& block) noexcept {
  const auto [status, release_chain] = result;
  if (status != HUGEFIRST_OK) return status;
  if (release_chain.link != nullptr && !release_chains::put_host(block.address, release_chain)) {
    Dispatch undo;
    chain::release(release_chain, Space::host, block.address, undo);
    return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  }
  const bool is_zeroed = !release_chain.is_foreign && (block.flags & HUGEFIRST_BLOCK_ZEROED) != 0;
  if ((request.flags & HUGEFIRST_REQUEST_ZEROED) != 0 && !is_zeroed) std::memset(block.address, 0, request.size);
  return HUGEFIRST_OK;
}

}  // namespace hf::host_hook

// What a hook calls during a dispatch. A small host block that reaches the end of the chain goes straight to jemalloc.
#include <hugefirst/hook.h>

#include <utility>

#include "hooks/chain.hpp"
#include "host/malloc/allocator.hpp"

using namespace hf;

namespace {

[[gnu::noinline]] int serve_direct(hugefirst_request& request, hugefirst_block& block) noexcept {
  block.size = request.size;
  void* const address = hf_je_malloc(request.size);
  if (address == nullptr) return chain::pass(links::last(Space::host), request, block);
  hook_thread.dispatch->progress.release_chain = links::last(Space::host);
  hook_thread.dispatch->progress.builtin_block = hook_thread.dispatch->progress.direct_block = block.address = address;
  return HUGEFIRST_OK;
}

// Inside allocate(), `next` is the rest of the chain, and not the way that this block came.
[[gnu::noinline]] void undo_allocation(const hugefirst_block& block, Dispatch& dispatch) noexcept {
  if (dispatch.result.has_resized) return;
  const Link* const way_back = std::exchange(dispatch.progress.release_chain, links::nowhere);
  dispatch.progress.builtin_block = dispatch.progress.direct_block = nullptr;
  Dispatch undo{.arguments = {.release = dispatch.arguments.release}};
  chain::release({way_back, block.size, false}, Space{block.space}, block.address, undo);
}

}  // namespace

int hugefirst_next_allocate(const hugefirst_next* next, hugefirst_request* request, hugefirst_block* block) {
  if (__builtin_expect(next != links::last(Space::host), 0) || request->size >= host::direct_bytes ||
      request->alignment != heap::min_alignment || request->policy != host::direct_policy.value ||
      hook_thread.dispatch->arguments.old_block != nullptr) [[unlikely]] {
    return chain::pass(next, *request, *block);
  }
  return serve_direct(*request, *block);
}

void hugefirst_next_release(const hugefirst_next* next, hugefirst_block* block) {
  if (hook_thread.dispatch->progress.release_chain != nullptr) [[unlikely]]
    return undo_allocation(*block, *hook_thread.dispatch);
  if (next == links::last(Space::host) && block->address == hook_thread.dispatch->progress.direct_block) [[likely]]
    return hf_je_free(block->address);
  next->hook->api.release(next->hook->api.context, block, next->next);
}

int hugefirst_next_has_block(const hugefirst_next* next) { return next != links::nowhere ? 1 : 0; }

const void* hugefirst_caller(const hugefirst_request* request) { return find_caller(*request); }

#include "shim/libc/host_calls.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "hooks/fast_path.hpp"
#include "hooks/host.hpp"
#include "host/malloc/allocator.hpp"
#include "host/pages/foreign.hpp"
#include "shim/late_trace.hpp"
#include "shim/start.hpp"
#include "trace/recorder.hpp"
#include "trace/sampler.hpp"

namespace hf::host_calls {
namespace {

constexpr std::size_t min_roomy_bytes = 16 * KiB;

void* counted(void* block, std::size_t size) noexcept {
  if ((counts_small_blocks || size > max_small_bytes) && block != nullptr && !this_thread.is_reentrant)
    count_small_allocation();
  return block;
}

void* fail() noexcept {
  errno = ENOMEM;
  return nullptr;
}

bool is_traced(std::size_t size) noexcept {
  return trace::is_on && !this_thread.is_reentrant && trace::sampler::chooses(size);
}

// Only for requests that no hook sees: one that serves blocks need not expect this alignment.
std::size_t traced_alignment(std::size_t alignment) noexcept { return std::max(alignment, trace::sampler::alignment); }

void* recorded(void* block, std::size_t size) noexcept {
  const std::uint32_t flags = heap::usual_kind == heap::Kind::huge ? HUGEFIRST_BLOCK_HUGE : 0;
  trace::note_allocation({.space = HUGEFIRST_HOST, .policy = config.policy(Space::host).value, .flags = flags}, size,
                         block);
  return block;
}

bool needs_only_the_heap(std::size_t size, std::size_t alignment) noexcept {
  return fast_path::needs_no_chain(size) && alignment <= min_page_bytes && !host::is_off;
}

[[gnu::noinline]] void* allocate_slowly(std::size_t size, std::size_t alignment, heap::Fill fill,
                                        const void* caller) noexcept {
  if (!ensure_started()) return hf_je_mallocx(size + 1, MALLOCX_ALIGN(alignment) | MALLOCX_ZERO);
  late_trace::answer_if_asked();
  if (fill == heap::Fill::zeros && loader::loader_code.contains(caller)) trace::note_loader_at_work();
  const bool is_chosen = is_traced(size);
  if (trace::is_on && needs_only_the_heap(size, alignment)) {
    void* const block =
        heap::allocate(heap::usual_kind, size, is_chosen ? traced_alignment(alignment) : alignment, fill);
    if (block != nullptr) return counted(is_chosen ? recorded(block, size) : block, size);
  }
  if (host::is_off && !is_chosen && size < fast_path::unhooked_bytes && !config.reports()) {
    // Between samples the chain would only pass it on. It does record a failure.
    const os::SavedErrno saved;
    const host::Request plain{.size = size, .alignment = alignment, .policy = Policy{HUGEFIRST_OFF}};
    void* const block = fill == heap::Fill::none ? host::allocate(plain).address : nullptr;
    if (block != nullptr) return block;
  }
  hugefirst_request request = chain::request_for(Space::host, size, alignment, caller);
  if (fill == heap::Fill::zeros) request.flags |= HUGEFIRST_REQUEST_ZEROED;
  Dispatch dispatch{.arguments = {.is_traced = is_chosen}};
  void* address = nullptr;
  return host_hook::allocate(request, dispatch, address) == HUGEFIRST_OK ? address : fail();
}

[[gnu::noinline]] void release_past_hooks(void* block) noexcept {
  if (block == nullptr) return;
  if (trace::is_on) trace::note_release(Space::host, block);
  host::release(block);
}

void* resize_in_heap(void* block, std::size_t size, std::size_t alignment) noexcept {
  trace::TentativeRelease old_block(Space::host, block);
  void* const resized = heap::resize(block, heap::usual_kind, size, alignment);
  if (resized == nullptr) old_block.undo();
  return counted(resized, size);
}

}  // namespace

void* allocate(std::size_t size, std::size_t alignment, heap::Fill fill, const void* caller) noexcept {
  if (needs_only_the_heap(size, alignment) && !trace::is_on) {
    if (void* const block = heap::allocate(heap::usual_kind, size, alignment, fill)) return counted(block, size);
  }
  return allocate_slowly(size, alignment, fill, caller);
}

// The same with malloc's constants folded in. It also learns how the thread's later calls can skip it.
[[gnu::flatten, gnu::noinline]] static void* allocate_for_malloc(std::size_t size, const void* caller) noexcept {
  if (!counts_small_blocks && fast_path::needs_no_chain(size))
    this_thread.direct_malloc = host::direct_malloc_for_thread();
  return allocate(size, heap::min_alignment, heap::Fill::none, caller);
}

int allocate(const hugefirst_request& request, void*& address) noexcept {
  Dispatch dispatch{.arguments = {.is_traced = is_traced(request.size)}};
  return host_hook::allocate(request, dispatch, address);
}

void* reallocate(void* block, std::size_t size, const void* caller) noexcept {
  if (size == 0) {
    hugefirst_free_slow(block);
    return nullptr;
  }
  if (!ensure_started()) return hf_je_realloc(block, size);
  late_trace::answer_if_asked();

  // A block that hooks will see released cannot change behind them: they get a new request, and then the release.
  const ReleaseChain release_chain = release_chains::get_host(block, release_chains::Then::keep);
  const bool is_resizable = release_chain.link == nullptr;
  if (is_resizable && !host::is_off && !page_map::is_heap(block) && page_map::find_block(block) == nullptr)
    return foreign::resize(block, size);
  if (is_resizable && size < fast_path::unhooked_bytes && !trace::is_on && host::still_fits(block, size))
    return counted(block, size);
  // That is a copy each time, so one that grows in small steps is given room, and keeps it.
  if (release_chain.size >= min_roomy_bytes && size >= release_chain.size - release_chain.size / 8) {
    if (size <= release_chain.size) return block;
    size = std::max(size, release_chain.size + release_chain.size / 8);
  }
  const bool is_chosen = is_traced(size);
  std::size_t alignment = heap::min_alignment;
  if (is_resizable && needs_only_the_heap(size, alignment)) {
    if (is_chosen) alignment = traced_alignment(alignment);
    if (void* const resized = resize_in_heap(block, size, alignment))
      return is_chosen ? recorded(resized, size) : resized;
  }
  Dispatch dispatch{.arguments = {.old_block = is_resizable ? block : nullptr, .is_traced = is_chosen}};
  void* address = nullptr;
  if (host_hook::allocate(chain::request_for(Space::host, size, alignment, caller), dispatch, address) != HUGEFIRST_OK)
    return fail();
  if (dispatch.result.has_resized) return address;
  host::carry_over(address, block, std::min(size, usable_size(block)), is_resizable && dispatch.result.is_untouched);
  hugefirst_free_slow(block);
  return address;
}

std::size_t usable_size(void* block) noexcept {
  if (block == nullptr) return 0;
  const ReleaseChain release_chain = release_chains::get_host(block, release_chains::Then::keep);
  // A hook that raised the size may keep the extra bytes for itself, and says so by the block's size.
  return release_chain.link != nullptr ? release_chain.size : host::usable_size(block);
}

}  // namespace hf::host_calls

void* hugefirst_malloc_slow(std::size_t size) noexcept {
  using namespace hf;
  const void* const caller = __builtin_return_address(0);
  if (fast_path::needs_no_chain(size)) [[unlikely]] {
    return this_thread.direct_malloc != nullptr ? this_thread.direct_malloc(size)
                                                : host_calls::allocate_for_malloc(size, caller);
  }
  const Link* const first_link = hook_fast_path::first_link_for(size, caller);
  if (first_link == nullptr) [[unlikely]]
    return host_calls::allocate_for_malloc(size, caller);
  return hook_fast_path::allocate(size, caller, first_link);
}

void hugefirst_free_slow(void* block) noexcept {
  using namespace hf;
  std::uint32_t* const cell = release_chains::find_cell(block);
  if (cell == nullptr || *cell == 0) [[unlikely]]
    return host_calls::release_past_hooks(block);
  if (!release_chains::is_direct(*cell) || !hook_fast_path::is_open()) [[unlikely]]
    return host_hook::release(block);
  hook_fast_path::release(block, std::exchange(*cell, 0));
}

#include "shim/host_calls.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "hooks/chain.hpp"
#include "hooks/host/host_hook.hpp"
#include "shim/start.hpp"

namespace hf::host_calls {
namespace {

bool needs_no_chain(std::size_t size) noexcept { return size < gate::unchained_bytes.load(std::memory_order_acquire); }

void* tallied(void* block) noexcept {
  if (counts_small_blocks && block != nullptr && this_thread.call == nullptr) tally_allocation();
  return block;
}

void* fail() noexcept {
  errno = ENOMEM;
  return nullptr;
}

[[gnu::always_inline]] inline int through_chain(const hugefirst_request& request, Call& call, void*& address) noexcept {
  const os::SavedErrno saved;
  hugefirst_block block;
  const auto [status, route] = chain::allocate(Space::host, request, block, call);
  if (status != HUGEFIRST_OK) return status;
  if (route.link != nullptr && !routes::put_host(block.address, route)) [[unlikely]] {
    chain::release(route, Space::host, block.address, call);
    return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  }
  if ((request.flags & HUGEFIRST_REQUEST_ZEROED) != 0 &&
      (route.is_foreign || (block.flags & HUGEFIRST_BLOCK_ZEROED) == 0)) {
    std::memset(block.address, 0, request.size);
  }
  address = block.address;
  return HUGEFIRST_OK;
}

[[gnu::noinline]] void* allocate_by_chain(std::size_t size, std::size_t alignment, heap::Fill fill,
                                          const void* caller) noexcept {
  if (!ensure_started()) return hf_je_mallocx(size + 1, MALLOCX_ALIGN(alignment) | MALLOCX_ZERO);
  hugefirst_request request = chain::request_for(Space::host, size, alignment, caller);
  if (fill == heap::Fill::zeros) request.flags |= HUGEFIRST_REQUEST_ZEROED;
  Call call;
  void* address = nullptr;
  return through_chain(request, call, address) == HUGEFIRST_OK ? address : fail();
}

[[gnu::noinline]] void release_by_route(void* block, Route route) noexcept {
  const os::SavedErrno saved;
  Call call;
  chain::release(route, Space::host, block, call);
}

[[gnu::noinline, gnu::flatten]] void* allocate_unchained(std::size_t size, const void* caller) noexcept {
  if (!counts_small_blocks) this_thread.plain_malloc = host::plain_malloc_for_thread();
  return allocate(size, heap::min_alignment, heap::Fill::none, caller);
}

}  // namespace

void* allocate(std::size_t size, std::size_t alignment, heap::Fill fill, const void* caller) noexcept {
  if (needs_no_chain(size) && alignment <= page_bytes && !host::is_off) {
    if (void* const block = heap::allocate(heap::usual_kind, size, alignment, fill)) return tallied(block);
  }
  return allocate_by_chain(size, alignment, fill, caller);
}

int allocate(const hugefirst_request& request, void*& address) noexcept {
  Call call;
  return through_chain(request, call, address);
}

void* reallocate(void* block, std::size_t size, const void* caller) noexcept {
  if (block == nullptr) return allocate(size, heap::min_alignment, heap::Fill::none, caller);
  if (size == 0) {
    hugefirst_free_slow(block);
    return nullptr;
  }
  if (!ensure_started()) return hf_je_realloc(block, size);

  // A block that hooks have seen cannot change behind them: they get a new request, and then the release.
  const bool is_resizable = routes::get_host(block, routes::Then::keep).link == nullptr;
  if (is_resizable && needs_no_chain(size) && !host::is_off) {
    if (void* const resized = heap::resize(block, size)) return tallied(resized);
  }
  Call call{.old_block = is_resizable ? block : nullptr};
  void* address = nullptr;
  if (through_chain(chain::request_for(Space::host, size, heap::min_alignment, caller), call, address) !=
      HUGEFIRST_OK) {
    return fail();
  }
  if (is_resizable && call.old_block == nullptr) return address;
  std::memcpy(address, block, std::min(size, usable_size(block)));
  hugefirst_free_slow(block);
  return address;
}

std::size_t usable_size(void* block) noexcept {
  if (block == nullptr) return 0;
  const Route route = routes::get_host(block, routes::Then::keep);
  // A hook that raised the size may keep the extra bytes for itself, and says so by the block's size.
  return route.link != nullptr ? route.size : host::usable_size(block);
}

}  // namespace hf::host_calls

void* hugefirst_malloc_slow(std::size_t size) noexcept {
  using namespace hf;
  if (!host_calls::needs_no_chain(size)) {
    return host_calls::allocate_by_chain(size, heap::min_alignment, heap::Fill::none, __builtin_return_address(0));
  }
  if (this_thread.plain_malloc != nullptr) return this_thread.plain_malloc(size);
  return host_calls::allocate_unchained(size, __builtin_return_address(0));
}

void hugefirst_free_slow(void* block) noexcept {
  using namespace hf;
  if (block == nullptr) return;
  const Route route = routes::get_host(block, routes::Then::remove);
  if (route.link != nullptr) return host_calls::release_by_route(block, route);
  host::release(block);
}

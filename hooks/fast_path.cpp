// malloc and free, beyond the fast-path limit.
//
// The hook fast path is the short way through the chain, for what a hook on every call makes common: the program's own
// small malloc, which every hook passes on to jemalloc's own arenas. It leaves out the steps whose result is known, and
// joins the long way at the first surprise.
#include <utility>

#include "host/allocator.hpp"
#include "shim/libc/host_calls.hpp"
#include "trace/recorder.hpp"

namespace hf::hook_fast_path {
namespace {

// A thread makes one such dispatch at a time. Kept here, most of it needs no setting up, and no register has to be
// saved.
struct State {
  Dispatch dispatch{.seen_by_users = true, .has_releasing_hook = true};
  hugefirst_request request{.size = 0,
                            .alignment = 0,
                            .policy = 0,
                            .space = HUGEFIRST_HOST,
                            .call = HUGEFIRST_CALL_PLAIN,
                            .flags = 0,
                            .device = -1,
                            .stream = nullptr,
                            .caller = nullptr};
  hugefirst_block block{};
  const Link* first_link = nullptr;
  std::size_t size = 0;
  int errno_before = 0;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local State thread_state;

[[gnu::noinline]] void* finish_the_long_way(int status, State& state) noexcept {
  State done = std::exchange(state, {});
  const hugefirst_request asked = chain::request_for(Space::host, done.size, heap::min_alignment, done.request.caller);
  if (status == HUGEFIRST_OK) {
    const ReentrancyGuard guard(done.dispatch);
    status = chain::join_release_chain(done.first_link, done.block, done.dispatch);
  }
  status = host_calls::hand_out(chain::conclude(status, asked, done.block, done.dispatch), asked, done.block);
  thread_errno() = status == HUGEFIRST_OK ? done.errno_before : ENOMEM;
  return status == HUGEFIRST_OK ? done.block.address : nullptr;
}

// Hides that the address is a thread-local one, which the compiler would work out anew for each member.
State& own_state() noexcept {
  State* state = &thread_state;
  asm("" : "+r"(state));
  return *state;
}

bool is_free() noexcept {
  return __builtin_expect(this_thread.dispatch == nullptr, 1) && !this_thread.avoids_fast_path &&
         !registry::is_closed.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void* allocate(std::size_t size, const void* caller, const Link* first_link) noexcept {
  State& state = own_state();
  state.request.size = state.size = size;
  state.request.alignment = heap::min_alignment;
  state.request.policy = host::direct_policy.value;
  state.request.caller = caller;
  state.block = {nullptr, size, HUGEFIRST_HOST, 0};
  state.dispatch.release_chain = links::nowhere;
  state.dispatch.found_caller = state.dispatch.builtin_block = state.dispatch.direct_block = nullptr;
  state.first_link = first_link;
  state.errno_before = thread_errno();
  this_thread.dispatch = &state.dispatch;
  const int status =
      first_link->hook->api.allocate(first_link->hook->api.context, &state.request, &state.block, first_link->next);
  this_thread.dispatch = nullptr;

  void* const address = state.block.address;
  const bool was_passed_on = status == HUGEFIRST_OK && state.dispatch.release_chain == state.first_link->next &&
                             address == state.dispatch.direct_block && state.block.size == state.size;
  if (!was_passed_on) [[unlikely]]
    return finish_the_long_way(status, state);
  if (state.first_link->hook->api.release != nullptr) [[likely]] {
    std::uint32_t* const cell = release_chains::find_cell(address);
    if (cell == nullptr) return finish_the_long_way(status, state);
    *cell = links::number_of(state.first_link) + release_chains::direct_bit +
            static_cast<std::uint32_t>(state.size) * release_chains::size_unit;
    fast_path::inspect_on_free(address);
  } else if (state.dispatch.release_chain != links::last(Space::host)) {
    return finish_the_long_way(status, state);
  }
  thread_errno() = state.errno_before;
  return address;
}

[[gnu::always_inline]] inline void release(void* address, std::uint32_t cell) noexcept {
  State& state = own_state();
  const ReleaseChain release_chain = release_chains::decode(cell);
  state.block = {address, release_chain.size, HUGEFIRST_HOST, 0};
  state.dispatch.release_chain = nullptr;
  state.dispatch.direct_block = address;
  state.errno_before = thread_errno();
  this_thread.dispatch = &state.dispatch;
  release_chain.link->hook->api.release(release_chain.link->hook->api.context, &state.block, release_chain.link->next);
  this_thread.dispatch = nullptr;
  thread_errno() = state.errno_before;
}

[[gnu::noinline]] void release_past_hooks(void* block) noexcept {
  if (block == nullptr) return;
  if (trace::is_on) trace::note_release(Space::host, block);
  host::release(block);
}

}  // namespace
}  // namespace hf::hook_fast_path

void* hugefirst_malloc_slow(std::size_t size) noexcept {
  using namespace hf;
  const void* const caller = __builtin_return_address(0);
  if (fast_path::needs_no_chain(size)) [[unlikely]] {
    return this_thread.direct_malloc != nullptr ? this_thread.direct_malloc(size)
                                                : host_calls::allocate_unaligned(size, caller);
  }
  const Link* const first_link = registry::catch_all.load(std::memory_order_acquire);
  if (first_link == nullptr || size >= host::direct_bytes || !hook_fast_path::is_free() ||
      chain::is_in_locked_code(caller)) [[unlikely]] {
    return host_calls::allocate_unaligned(size, caller);
  }
  return hook_fast_path::allocate(size, caller, first_link);
}

void hugefirst_free_slow(void* block) noexcept {
  using namespace hf;
  std::uint32_t* const cell = release_chains::find_cell(block);
  if (cell == nullptr || *cell == 0) [[unlikely]]
    return hook_fast_path::release_past_hooks(block);
  if (!release_chains::is_direct(*cell) || !hook_fast_path::is_free()) [[unlikely]]
    return host_calls::release_through_hooks(block);
  hook_fast_path::release(block, std::exchange(*cell, 0));
}

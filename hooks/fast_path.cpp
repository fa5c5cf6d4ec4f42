#include "hooks/fast_path.hpp"

#include <cerrno>
#include <utility>

#include "hooks/host.hpp"

namespace hf::hook_fast_path {
namespace {

// A thread makes one such dispatch at a time. Kept here, most of it needs no setting up, and no register has to be
// saved.
struct State {
  Dispatch dispatch{.progress = {.seen_by_users = true, .has_releasing_hook = true}};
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

// errno without libc's function call.
constinit std::uintptr_t errno_offset = 0;
int& thread_errno() noexcept { return beside_this_thread<int>(errno_offset); }

[[gnu::noinline]] void* finish_the_long_way(int status, State& state) noexcept {
  State done = std::exchange(state, {});
  const hugefirst_request asked = chain::request_for(Space::host, done.size, heap::min_alignment, done.request.caller);
  if (status == HUGEFIRST_OK) {
    const DispatchScope scope(done.dispatch);
    status = chain::join_release_chain(done.first_link, done.block, done.dispatch);
  }
  status = host_hook::hand_out(chain::conclude(status, asked, done.block, done.dispatch), asked, done.block);
  thread_errno() = status == HUGEFIRST_OK ? done.errno_before : ENOMEM;
  return status == HUGEFIRST_OK ? done.block.address : nullptr;
}

// Hides that the address is a thread-local one, which the compiler would work out anew for each member.
State& own_state() noexcept {
  State* state = &thread_state;
  asm("" : "+r"(state));
  return *state;
}

}  // namespace

void start() noexcept { errno_offset = to_number(&errno) - to_number(&this_thread); }

void* allocate(std::size_t size, const void* caller, const Link* first_link) noexcept {
  State& state = own_state();
  state.request.size = state.size = size;
  state.request.alignment = heap::min_alignment;
  state.request.policy = host::direct_policy.value;
  state.request.caller = caller;
  state.block = {nullptr, size, HUGEFIRST_HOST, 0};
  state.dispatch.progress.release_chain = links::nowhere;
  state.dispatch.progress.found_caller = state.dispatch.progress.builtin_block = state.dispatch.progress.direct_block =
      nullptr;
  state.first_link = first_link;
  state.errno_before = thread_errno();
  hook_thread.dispatch = &state.dispatch;
  this_thread.is_reentrant = true;
  const int status =
      first_link->hook->api.allocate(first_link->hook->api.context, &state.request, &state.block, first_link->next);
  this_thread.is_reentrant = false;

  void* const address = state.block.address;
  const bool was_passed_on = status == HUGEFIRST_OK &&
                             state.dispatch.progress.release_chain == state.first_link->next &&
                             address == state.dispatch.progress.direct_block && state.block.size == state.size;
  if (!was_passed_on) [[unlikely]]
    return finish_the_long_way(status, state);
  if (state.first_link->hook->api.release != nullptr) [[likely]] {
    std::uint32_t* const cell = release_chains::find_cell(address);
    if (cell == nullptr) return finish_the_long_way(status, state);
    *cell = links::number_of(state.first_link) + release_chains::direct_bit +
            static_cast<std::uint32_t>(state.size) * release_chains::size_unit;
    fast_path::inspect_on_free(address);
  } else if (state.dispatch.progress.release_chain != links::last(Space::host)) {
    return finish_the_long_way(status, state);
  }
  thread_errno() = state.errno_before;
  return address;
}

void release(void* address, std::uint32_t cell) noexcept {
  State& state = own_state();
  const ReleaseChain release_chain = release_chains::decode(cell);
  state.block = {address, release_chain.size, HUGEFIRST_HOST, 0};
  state.dispatch.progress.release_chain = nullptr;
  state.dispatch.progress.direct_block = address;
  state.errno_before = thread_errno();
  hook_thread.dispatch = &state.dispatch;
  this_thread.is_reentrant = true;
  release_chain.link->hook->api.release(release_chain.link->hook->api.context, &state.block, release_chain.link->next);
  this_thread.is_reentrant = false;
  thread_errno() = state.errno_before;
}

}  // namespace hf::hook_fast_path

// malloc and free, once the gate has turned them away.
//
// The lane is the short way through the chain, for what a hook on every call makes common: the program's own small
// malloc, which every hook passes on to jemalloc's own arenas. It leaves out the steps whose result is known, and joins
// the long way at the first surprise.
#include <utility>

#include "host/allocator.hpp"
#include "shim/libc/host_calls.hpp"
#include "trace/recorder.hpp"

namespace hf::lane {
namespace {

// A thread is on one such trip at a time. Kept here, most of it needs no setting up, and no register has to be saved.
struct Trip {
  Call call{.seen_by_users = true, .has_releasing_hook = true};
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

[[gnu::tls_model("initial-exec")]] constinit thread_local Trip this_trip;

[[gnu::noinline]] void* finish_the_long_way(int status, Trip& trip) noexcept {
  Trip done = std::exchange(trip, {});
  const hugefirst_request asked = chain::request_for(Space::host, done.size, heap::min_alignment, done.request.caller);
  if (status == HUGEFIRST_OK) {
    const OwnWork own(done.call);
    status = chain::join_route(done.first_link, done.block, done.call);
  }
  status = host_calls::hand_out(chain::conclude(status, asked, done.block, done.call), asked, done.block);
  thread_errno() = status == HUGEFIRST_OK ? done.errno_before : ENOMEM;
  return status == HUGEFIRST_OK ? done.block.address : nullptr;
}

// Hides that the address is a thread-local one, which the compiler would work out anew for each member.
Trip& own_trip() noexcept {
  Trip* trip = &this_trip;
  asm("" : "+r"(trip));
  return *trip;
}

bool is_free() noexcept {
  return __builtin_expect(this_thread.call == nullptr, 1) && !this_thread.avoids_lane &&
         !registry::is_closed.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void* allocate(std::size_t size, const void* caller, const Link* first_link) noexcept {
  Trip& trip = own_trip();
  trip.request.size = trip.size = size;
  trip.request.alignment = heap::min_alignment;
  trip.request.policy = host::plain_policy.value;
  trip.request.caller = caller;
  trip.block = {nullptr, size, HUGEFIRST_HOST, 0};
  trip.call.route = links::nowhere;
  trip.call.found_caller = trip.call.builtin_block = trip.call.plain_block = nullptr;
  trip.first_link = first_link;
  trip.errno_before = thread_errno();
  this_thread.call = &trip.call;
  const int status =
      first_link->hook->api.allocate(first_link->hook->api.context, &trip.request, &trip.block, first_link->next);
  this_thread.call = nullptr;

  void* const address = trip.block.address;
  const bool was_passed_on = status == HUGEFIRST_OK && trip.call.route == trip.first_link->next &&
                             address == trip.call.plain_block && trip.block.size == trip.size;
  if (!was_passed_on) [[unlikely]]
    return finish_the_long_way(status, trip);
  if (trip.first_link->hook->api.release != nullptr) [[likely]] {
    std::uint32_t* const cell = routes::find_cell(address);
    if (cell == nullptr) return finish_the_long_way(status, trip);
    *cell = links::number_of(trip.first_link) + routes::plain_bit +
            static_cast<std::uint32_t>(trip.size) * routes::size_unit;
    gate::inspect_on_free(address);
  } else if (trip.call.route != links::last(Space::host)) {
    return finish_the_long_way(status, trip);
  }
  thread_errno() = trip.errno_before;
  return address;
}

[[gnu::always_inline]] inline void release(void* address, std::uint32_t cell) noexcept {
  Trip& trip = own_trip();
  const Route route = routes::decode(cell);
  trip.block = {address, route.size, HUGEFIRST_HOST, 0};
  trip.call.route = nullptr;
  trip.call.plain_block = address;
  trip.errno_before = thread_errno();
  this_thread.call = &trip.call;
  route.link->hook->api.release(route.link->hook->api.context, &trip.block, route.link->next);
  this_thread.call = nullptr;
  thread_errno() = trip.errno_before;
}

[[gnu::noinline]] void release_unrouted(void* block) noexcept {
  if (block == nullptr) return;
  if (trace::is_on) trace::note_release(Space::host, block);
  host::release(block);
}

}  // namespace
}  // namespace hf::lane

void* hugefirst_malloc_slow(std::size_t size) noexcept {
  using namespace hf;
  const void* const caller = __builtin_return_address(0);
  if (gate::needs_no_chain(size)) [[unlikely]] {
    return this_thread.plain_malloc != nullptr ? this_thread.plain_malloc(size)
                                               : host_calls::allocate_plain(size, caller);
  }
  const Link* const first_link = registry::catch_all.load(std::memory_order_acquire);
  if (first_link == nullptr || size >= host::plain_bytes || !lane::is_free() || chain::is_in_locked_code(caller))
      [[unlikely]] {
    return host_calls::allocate_plain(size, caller);
  }
  return lane::allocate(size, caller, first_link);
}

void hugefirst_free_slow(void* block) noexcept {
  using namespace hf;
  std::uint32_t* const cell = routes::find_cell(block);
  if (cell == nullptr || *cell == 0) [[unlikely]]
    return lane::release_unrouted(block);
  if (!routes::is_plain(*cell) || !lane::is_free()) [[unlikely]]
    return host_calls::release_routed(block);
  lane::release(block, std::exchange(*cell, 0));
}

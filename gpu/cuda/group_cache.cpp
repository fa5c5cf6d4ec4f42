#include "gpu/cuda/group_cache.hpp"

#include "os/helper_thread.hpp"

namespace hf::device {
namespace {

void* empty_cache_on_request(void* ordinal) {
  this_thread.is_reentrant = true;
  const Cache cache(static_cast<int>(to_number(ordinal)));
  const GroupShare& share = cache.gpu.share();
  for (std::uint32_t request = share.last_request();;) {
    if (!share.wait_for_request(request, std::chrono::hours(1))) continue;
    // Until the member that asked has had time to take the room.
    const BlockCache::Closure closure(device_blocks, cache.device);
    do {
      cache.shrink(0, device_sync::Need::whenever_possible);
    } while (share.wait_for_request(request, std::chrono::milliseconds(50)));
  }
}

}  // namespace

bool has_cache_keeper(const Cache& cache) noexcept {
  enum class Thread { untried, missing, running };
  static constinit std::array<std::atomic<Thread>, max_devices> threads{};
  std::atomic<Thread>& thread = threads[static_cast<std::size_t>(cache.device)];
  Thread state = thread.load(std::memory_order_relaxed);
  if (state == Thread::untried && cache.is_on() && thread.compare_exchange_strong(state, Thread::missing) &&
      start_helper_thread(empty_cache_on_request, to_pointer(static_cast<std::uintptr_t>(cache.device)))) {
    thread = state = Thread::running;
  }
  return state == Thread::running;
}

}  // namespace hf::device

#include "gpu/cuda/cache_keeper.hpp"

#include <cstdlib>

#include "os/syscall.hpp"
#include "os/worker_thread.hpp"

namespace hf::device::keeper {
namespace {

using namespace std::chrono_literals;
using waits::Activity;

// Other processes fill a GPU without telling us. A look is one cuMemGetInfo.
constexpr std::chrono::nanoseconds time_between_looks = 50ms;

// A program that comes back later than this loses under a thousandth of its time to the driver's allocator.
constexpr std::chrono::nanoseconds unused_cache_life = 10s;

constinit std::array<std::atomic<bool>, max_devices> is_running{};
constinit std::atomic<bool> is_exiting = false;
constinit std::atomic<int> at_work = 0;

bool is_empty(const Cache& cache) noexcept { return device_blocks.contents(cache.device).blocks == 0; }

// The driver ends in a handler that was registered earlier, and so runs after this one.
void stop_before_the_driver() noexcept {
  is_exiting = true;
  for (int i = 0; i < 200 && at_work != 0 && driver_state == DriverState::ready; ++i) usleep(1000);
}

// Until the process that asked has had time to take the room.
void empty_on_request(const Cache& cache, std::uint32_t& request) noexcept {
  const BlockCache::Closure closure(device_blocks, cache.device);
  do {
    cache.shrink(0, device_sync::Need::whenever_possible);
  } while (!is_exiting && cache.gpu.neighbours().wait_for_request(request, time_between_looks));
}

// A free on a busy GPU could hold up the program's next call in the driver, and with it a kernel that waits for that.
void look(const Cache& cache, bool is_unused) noexcept {
  {
    const device_sync::SyncGuard guard(cache.device);
    if (!guard || !cache.gpu.look_at_free_bytes() || (cache.capacity_bytes() != 0 && !is_unused)) return;
    const Activity activity = waits::activity_on(cache.device);
    if (activity == Activity::busy || (activity == Activity::unknown && cache.capacity_bytes() != 0)) return;
  }
  cache.shrink(0, device_sync::Need::for_memory);
}

void keep_until_empty(const Cache& cache) noexcept {
  std::uint32_t request = cache.gpu.neighbours().last_request();
  std::uint64_t departures = 0;
  for (auto last_use = os::monotonic_time(); !is_exiting && !is_empty(cache);) {
    const bool is_asked = cache.gpu.neighbours().wait_for_request(request, time_between_looks);
    const auto now = os::monotonic_time();
    const std::uint64_t latest = device_blocks.contents(cache.device).departures;
    if (std::exchange(departures, latest) != latest) last_use = now;
    ++at_work;
    if (!is_exiting) is_asked ? empty_on_request(cache, request) : look(cache, now - last_use > unused_cache_life);
    --at_work;
  }
}

void* run(void* ordinal) {
  this_thread.is_reentrant = true;
  const Cache cache(static_cast<int>(to_number(ordinal)));
  std::atomic<bool>& running = is_running[static_cast<std::size_t>(cache.device)];
  do {
    keep_until_empty(cache);
    running = false;
  } while (!is_exiting && !is_empty(cache) && !running.exchange(true));
  return nullptr;
}

bool start(const Cache& cache) noexcept {
  static constinit std::atomic_flag has_exit_handler;
  if (!has_exit_handler.test_and_set()) std::atexit(stop_before_the_driver);
  cache.gpu.meet_neighbours();
  // A group could not reach this process.
  if (cache.gpu.share() && !cache.gpu.neighbours()) return false;
  const auto thread = start_worker_thread(run, to_pointer(static_cast<std::uintptr_t>(cache.device)));
  return thread && pthread_detach(*thread) == 0;
}

}  // namespace

void note_cached(const Cache& cache) noexcept {
  std::atomic<bool>& running = is_running[static_cast<std::size_t>(cache.device)];
  if (running || is_exiting || running.exchange(true)) return;
  const bool was_reentrant = std::exchange(this_thread.is_reentrant, true);
  const bool has_started = start(cache);
  this_thread.is_reentrant = was_reentrant;
  if (has_started) return;
  running = false;
  cache.shrink(0);
}

void note_growth(const Cache& cache) noexcept {
  if (is_empty(cache)) return;
  const device_sync::SyncGuard guard(cache.device);
  if (!guard) return;
  cache.gpu.keep_up_with_free_bytes();
  if (cache.capacity_bytes() == 0 && waits::activity_on(cache.device) == Activity::idle) cache.shrink(0);
}

}  // namespace hf::device::keeper

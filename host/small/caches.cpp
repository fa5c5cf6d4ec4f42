#include "host/small/caches.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "host/small/internals.h"
#include "os/machine.hpp"
#include "os/thread_exit.hpp"

// For cmake/jemalloc/3-thread-caches.patch.
extern "C" {

constinit thread_local bool hugefirst_heap_has_full_cache = false;

unsigned hugefirst_heap_cache_slots(std::size_t size, bool is_full) {
  using namespace hf;
  if (is_full) return static_cast<unsigned>(round_up(std::clamp<std::size_t>(32 * KiB / size, 4, 200), 2));
  return size <= 256 ? 8 : size <= KiB ? 4 : 0;
}

}  // extern "C"

namespace hf::caches {
namespace {

constexpr unsigned misses_of_busy_thread = 512, misses_for_extra_cache = 8192;

constinit std::atomic<std::size_t> full_caches = 0;
constinit thread_local unsigned misses = 0;
constinit thread_local bool is_counted = false;

void leave() noexcept {
  if (std::exchange(is_counted, false)) --full_caches;
}

[[gnu::noinline]] void try_to_enlarge() noexcept {
  // Those that have one may have fallen idle since, so a thread that is busy for long can have one on top.
  if (++full_caches > 8 + 2 * machine::cpu_count() + misses / misses_for_extra_cache || !hf_je_enlarge_cache()) {
    --full_caches;
    return;
  }
  is_counted = true;
  ThreadExit<leave>::watch();
}

}  // namespace

void note_miss() noexcept {
  if (!hugefirst_heap_has_full_cache && ++misses % misses_of_busy_thread == 0) try_to_enlarge();
}

void restart_in_child() noexcept { full_caches = is_counted ? 1 : 0; }

}  // namespace hf::caches

// jemalloc's view of the system. cmake/jemalloc/1-embed.patch has it call these.
#include "host/small/jemalloc.hpp"

#include <sys/mman.h>

#include <ctime>
#include <utility>

#include "host/auto/small_heap.hpp"
#include "host/page_pool.hpp"
#include "os/memory.hpp"
#include "runtime/config.hpp"
#include "runtime/fast_path_limit.hpp"
#include "runtime/page_map.hpp"
#include "runtime/thread_state.hpp"
#include "trace/recorder.hpp"

extern "C" {

// Whole granules, so that the page map can say which pointers are jemalloc's.
void* hugefirst_heap_map(std::size_t length, int protection, int flags) {
  using namespace hf;
  const std::size_t asked = std::exchange(length, round_up(length, huge_page_bytes));
  void* const start =
      page_pool::map_or_make_room([&] { return os::map_aligned(length, huge_page_bytes, protection, flags); });
  // jemalloc's last try is for just the pages that it needs. Between samples, nothing else of ours sees the call fail.
  // With the limit at zero, later calls are seen whole.
  if (start == nullptr && asked < huge_page_bytes && !this_thread.is_reentrant &&
      hugefirst_sampled_limit.exchange(0) != 0) {
    trace::note_failure({.space = HUGEFIRST_HOST, .policy = config.policy(Space::host).value}, asked,
                        HUGEFIRST_ERROR_OUT_OF_MEMORY);
  }
  if (start == nullptr) return MAP_FAILED;
  os::advise(start, length, MADV_NOHUGEPAGE);
  if (!page_map::mark(start, length, Granule::Use::heap, Backing::normal)) {
    os::unmap(start, length);
    return MAP_FAILED;
  }
  // Kept pages must not raise the peak of a heap that grows.
  page_pool::purge(length);
  return start;
}

// An arena has mapped a region for blocks, and not for metadata.
void hugefirst_heap_grew(void* start, std::size_t length) {
  hf::small_heap::note_region(static_cast<char*>(start), length, hf::density::kernel);
}

// With `retain` on, jemalloc unmaps only whole mappings: its probe at start-up, and one that it could not record.
int hugefirst_heap_unmap(void* start, std::size_t length) {
  using namespace hf;
  length = round_up(length, huge_page_bytes);
  if (page_map::mark(start, length, Granule::Use::none, Backing::normal)) os::unmap(start, length);
  return 0;
}

// free() must keep errno, even when a purge fails.
int hugefirst_heap_advise(void* start, std::size_t length, int advice) {
  if (advice == MADV_DONTNEED) hf::small_heap::note_purge(start, length);
  return hf::os::advise(start, length, advice) == 0 ? 0 : -1;
}

// It reads the clock with its locks held, and libraries that fake the time allocate in their clock_gettime.
void hugefirst_heap_clock(clockid_t clock, timespec* time) { hf::os::call(SYS_clock_gettime, clock, time); }

}  // extern "C"

// Any call starts it.
void hf::jemalloc::start() noexcept { [[maybe_unused]] const volatile std::size_t started = hf_je_nallocx(1, 0); }

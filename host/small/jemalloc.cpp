// jemalloc's view of the system. cmake/jemalloc/1-embed.patch has it call these.
#include "host/small/jemalloc.hpp"

#include <sys/mman.h>

#include <ctime>

#include "host/density/charges.hpp"
#include "host/pages/pages.hpp"
#include "host/small/internals.h"
#include "host/small/regions.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"
#include "runtime/page_map.hpp"

extern "C" {

// Whole granules, so that the page map can say which pointers are jemalloc's.
void* hugefirst_heap_map(std::size_t length, int protection, int flags) {
  using namespace hf;
  length = round_up(length, huge_page_bytes);
  void* const start = os::map_aligned(length, huge_page_bytes, protection, flags);
  if (start == nullptr) return MAP_FAILED;
  os::advise(start, length, MADV_NOHUGEPAGE);
  if (!page_map::mark(start, length, Granule::Use::heap, Backing::normal)) {
    os::unmap(start, length);
    return MAP_FAILED;
  }
  return start;
}

// An arena has mapped a region for blocks, and not for metadata.
void hugefirst_heap_grew(void* start, std::size_t length, unsigned arena) {
  hf::page_map::for_each_in(hf::Span::of(start, length),
                            [](hf::Span, hf::Granule& granule) { granule.holds_blocks = true; });
  const std::size_t arena_bytes = hf_je_active_bytes(arena);
  if (arena_bytes >= hf::MiB) hf::machine::check_if_tight();
  hf::regions::note_new(hf::Span::of(start, length), arena, arena_bytes);
}

// It unmaps only whole mappings.
int hugefirst_heap_unmap(void* start, std::size_t length) {
  using namespace hf;
  length = round_up(length, huge_page_bytes);
  if (page_map::mark(start, length, Granule::Use::none, Backing::normal)) pages::give_back(start, length);
  return 0;
}

// free() must keep errno, even when a purge fails.
int hugefirst_heap_advise(void* start, std::size_t length, int advice) {
  // It has no use for other advice, and the kernel would round this up to its own pages.
  if (advice != MADV_DONTNEED) return -1;
  using namespace hf::density;
  const hf::Span pages = hf::Span::of(start, length);
  charges::note_leaving(pages.inner(hf::page_bytes), charges::Leaving::discarded);
  const int error = hf::os::discard(pages);
  charges::note_left(pages.inner(hf::page_bytes), charges::Split::now);
  return error == 0 ? 0 : -1;
}

// It reads the clock with its locks held, and libraries that fake the time allocate in their clock_gettime.
void hugefirst_heap_clock(clockid_t clock, timespec* time) { hf::os::call(SYS_clock_gettime, clock, time); }

// Each is a zeroed pthread_mutex_t, of which ours takes the first word.
void hugefirst_heap_lock(void* mutex) { static_cast<hf::os::Mutex*>(mutex)->lock(); }
void hugefirst_heap_unlock(void* mutex) { static_cast<hf::os::Mutex*>(mutex)->unlock(); }
bool hugefirst_heap_try_lock(void* mutex) { return static_cast<hf::os::Mutex*>(mutex)->try_lock(); }

}  // extern "C"

void hf::jemalloc::start() noexcept {
  // Any call starts it.
  [[maybe_unused]] const volatile std::size_t started = hf_je_nallocx(1, 0);
  // Not the kernel's random bytes, which are libc's stack canary and would show in freed memory.
  hf_je_start_checks((arch::cycles() ^ to_number(&page_map::leaves)) * 0x9e3779b97f4a7c15);
}

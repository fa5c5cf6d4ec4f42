// jemalloc's view of the system. cmake/Jemalloc.cmake points these imports of its own at the functions below, which
// reaches the arenas that it creates by itself, as extent hooks cannot.
#include "host/small/jemalloc.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static_assert(JEMALLOC_VERSION_MAJOR == 5, "start() relies on the size class table of jemalloc 5");

extern "C" {

// Indexed by size in units of 8 bytes.
extern std::uint8_t je_sz_size2index_tab[];

// Whole granules, so that the page map can say which pointers are jemalloc's.
void* hf_je_mmap(void* /*hint*/, std::size_t length, int protection, int flags, int /*descriptor*/, off_t /*offset*/) {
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

// Only its metadata asks for this alignment, and that says nothing about the program's use of memory.
void* __real_je_extent_alloc_mmap(void* hint, std::size_t size, std::size_t alignment, bool* zero, bool* commit);
void* __wrap_je_extent_alloc_mmap(void* hint, std::size_t size, std::size_t alignment, bool* zero, bool* commit) {
  void* const start = __real_je_extent_alloc_mmap(hint, size, alignment, zero, commit);
  if (start != nullptr && alignment < hf::huge_page_bytes) hf::small_heap::note_region(static_cast<char*>(start), size);
  return start;
}

// With `retain` on, jemalloc unmaps only whole mappings: its probe at start-up, and one that it could not record.
int hf_je_munmap(void* start, std::size_t length) {
  using namespace hf;
  length = round_up(length, huge_page_bytes);
  if (page_map::mark(start, length, Granule::Use::none, Backing::normal)) os::unmap(start, length);
  return 0;
}

// free() must keep errno, even when a purge fails.
int hf_je_madvise(void* start, std::size_t length, int advice) {
  if (advice == MADV_DONTNEED) hf::small_heap::note_purge(start, length);
  return hf::os::advise(start, length, advice) == 0 ? 0 : -1;
}

// It reads the clock with its locks held, and libraries that fake the time allocate in their clock_gettime.
int hf_je_clock_gettime(clockid_t clock, timespec* time) {
  return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
}

// MALLOC_CONF and /etc/malloc.conf are meant for a jemalloc that the program may have of its own.
const char* hf_je_secure_getenv(const char* /*name*/) {
  return "retain:true,dss:disabled,oversize_threshold:0,trust_madvise:true";
}

ssize_t hf_je_readlink(const char* /*path*/, char* /*buffer*/, std::size_t /*size*/) { return -1; }

// jemalloc 5.3 gives a thread that only frees no cache, so each free takes a lock of the allocating thread's arena. It
// does so because libc frees a few blocks after a thread's destructors, when a cache would never be cleaned up.
void* __real_je_tsd_fetch_slow(void* state, bool is_minimal);
void* __wrap_je_tsd_fetch_slow(void* state, bool is_minimal) {
  constexpr std::uint32_t more_than_libc_frees = 16384;
  static constinit thread_local std::uint32_t frees = 0;
  return __real_je_tsd_fetch_slow(state, is_minimal && ++frees != more_than_libc_frees);
}

// Only its profiler, which is off, does mathematics. With these, the library needs no libm.
double hf_je_exp(double /*value*/) { return 1; }
double hf_je_log(double /*value*/) { return 0; }
double hf_je_round(double value) { return value; }

}  // extern "C"

void hf::jemalloc::start() noexcept {
  [[maybe_unused]] const volatile std::size_t started = hf_je_nallocx(1, 0);
  // Sending the two smallest sizes to the 16-byte class here costs malloc no instruction.
  je_sz_size2index_tab[0] = je_sz_size2index_tab[1] = je_sz_size2index_tab[2];
}

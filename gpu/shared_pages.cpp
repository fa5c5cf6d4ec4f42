#include "gpu/shared_pages.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "host/pages/pages.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/worker_thread.hpp"
#include "runtime/config.hpp"

namespace hf::pinned {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_threads = 8, min_bytes_per_thread = 16 * MiB;

// The driver takes 1.7 ms for 2 MiB of normal pages. A thread that falls behind that is waiting for compaction, or is
// in a virtual machine whose host is slow to give pages of any size.
constexpr auto patience_per_granule = 2ms, patience_at_first = 100ms;

struct Job {
  char* start;
  std::size_t length;
  Backing backing;
  Pages pages;
  std::optional<std::uint64_t> stalls_before = machine::compaction_stalls();
  std::atomic<std::size_t> next_offset = 0;
  std::atomic<bool> has_given_up = false;  // On huge pages.
  std::atomic<bool> has_failed = false;
};

// Shared memory becomes huge by collapsing, even where the system's shmem_enabled is `never`.
bool make_huge(char* granule) noexcept {
  *static_cast<volatile char*>(granule) = 0;
  int error = EAGAIN;
  for (int attempt = 0; attempt < 3 && error == EAGAIN; ++attempt)
    error = os::advise(granule, huge_page_bytes, os::advice_collapse);
  return error == 0;
}

void* fault_in(void* argument) noexcept {
  Job& job = *static_cast<Job*>(argument);
  auto deadline = std::chrono::nanoseconds(patience_at_first) + os::monotonic_time();
  for (std::size_t offset = 0; !job.has_failed && (offset = job.next_offset.fetch_add(huge_page_bytes)) < job.length;) {
    const std::size_t length = std::min(huge_page_bytes, job.length - offset);
    if (job.backing == Backing::thp && !job.has_given_up && length == huge_page_bytes) {
      const bool is_huge = make_huge(job.start + offset);
      deadline += patience_per_granule;
      if (job.pages == Pages::huge && !is_huge) job.has_failed = true;
      const bool is_stalling =
          os::monotonic_time() > deadline && (!job.stalls_before || machine::compaction_stalls() != job.stalls_before);
      if (job.pages != Pages::huge && (!is_huge || is_stalling)) job.has_given_up = true;
    }
    // Before Linux 5.14 this is unknown, and registering faults the pages in.
    const int error = job.has_failed ? 0 : os::advise(job.start + offset, length, os::advice_populate_write);
    if (error != 0 && error != EINVAL) job.has_failed = true;
  }
  return nullptr;
}

void run_in_parallel(Job& job) noexcept {
  cpu_set_t allowed;
  const auto cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? static_cast<std::size_t>(CPU_COUNT(&allowed)) : max_threads;
  std::array<std::optional<pthread_t>, max_threads> workers{};
  for (std::size_t i = 1; i < std::min({cpus, max_threads, job.length / min_bytes_per_thread}); ++i) {
    workers[i] = start_worker_thread(fault_in, &job);
  }
  fault_in(&job);
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  for (const auto& worker : workers) {
    if (worker) pthread_join(*worker, nullptr);
  }
  pthread_setcancelstate(cancel_state, nullptr);
}

// A shared mapping can be huge only if its offset is aligned as its address is, so it cannot be trimmed into place.
char* map_shared(Backing backing, std::size_t length) noexcept {
  constexpr int flags = MAP_SHARED | MAP_ANONYMOUS, read_write = PROT_READ | PROT_WRITE;
  // Past our own mmap, which would take it for the program's shared memory.
  const long mapped =
      os::call(SYS_mmap, nullptr, length, long{read_write}, long{flags | pages::flags_for(backing)}, -1L, 0L);
  if (mapped < 0) return nullptr;
  void* const start = to_pointer(static_cast<std::uintptr_t>(mapped));
  if (is_aligned(start, huge_page_bytes)) return static_cast<char*>(start);
  void* const target = os::map_aligned(length, huge_page_bytes, PROT_NONE);
  if (target != nullptr && os::move_pages(start, length, target, length) == 0) return static_cast<char*>(target);
  if (target != nullptr) os::unmap(target, length);
  os::unmap(start, length);
  return nullptr;
}

}  // namespace

SharedPages map_shared_pages(std::size_t length, Pages pages) noexcept {
  const os::SavedErrno saved;
  for (const PageSource source : config.page_sources) {
    if (source == PageSource::thp && !(machine::thp_enabled() && machine::can_collapse())) continue;
    if (source == PageSource::hugetlb && length % huge_page_bytes != 0) continue;
    if (source == PageSource::gigantic && length % GiB != 0) continue;
    const Backing backing = pages::backing_of(source);
    Job job{map_shared(backing, length), length, backing, pages};
    if (job.start == nullptr) continue;
    // If not even the first page is huge, the driver's own memory is as good.
    job.has_failed = backing == Backing::thp && !make_huge(job.start);
    if (!job.has_failed) run_in_parallel(job);
    if (!job.has_failed) return {job.start, !job.has_given_up};
    os::unmap(job.start, length);
  }
  return {};
}

}  // namespace hf::pinned

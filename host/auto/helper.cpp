#include "host/auto/helper.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "host/auto/fills.hpp"
#include "host/auto/schedule.hpp"
#include "host/page_pool.hpp"
#include "os/helper_thread.hpp"
#include "os/memory.hpp"
#include "runtime/thread_state.hpp"

namespace hf::helper {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constinit std::atomic<bool> is_running = false, is_napping = false, must_stop = false, is_refused = false;
constinit std::atomic<long> thread_id = 0;
constinit std::atomic<std::uint32_t> wakes = 0;
constinit long own_pid = 0;

void nap(std::uint32_t wakes_seen, nanoseconds length) noexcept {
  const timespec limit{0, length.count()};
  is_napping = true;
  os::call(SYS_futex, &wakes, FUTEX_WAIT_PRIVATE, wakes_seen, &limit);
  is_napping = false;
}

long faults_of_process() noexcept {
  rusage usage{};
  os::call(SYS_getrusage, RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

// After pthread_exit the main thread is still listed, but has no executable any more.
bool is_last_thread() noexcept {
  struct stat status {};
  return os::call(SYS_stat, "/proc/self/exe", &status) == -ENOENT &&
         os::call(SYS_stat, "/proc/self/task", &status) == 0 && status.st_nlink <= 2 + 2;
}

void* run(void* /*argument*/) noexcept {
  thread_id = os::call(SYS_gettid);
  os::call(SYS_prctl, PR_SET_NAME, "hugefirst");
  Schedule schedule(os::monotonic_time());
  std::uint32_t wakes_seen = 0;
  for (long faults = 0; !must_stop;) {
    const nanoseconds now = os::monotonic_time();
    if (const std::uint32_t latest = wakes; std::exchange(wakes_seen, latest) != latest) schedule.note_news(now);
    const fills::Seen seen = fills::look(schedule.next_look(now), density::kernel);
    if (seen == fills::Seen::progress) {
      schedule.note_news(now);
      schedule.note_fault(now);
      continue;
    }
    if (const long latest = faults_of_process(); std::exchange(faults, latest) != latest) schedule.note_fault(now);
    if (schedule.takes_turn_to_purge(now)) page_pool::purge_unneeded();

    const bool has_fills = seen != fills::Seen::no_fills;
    if (schedule.has_been_idle(now, has_fills) && page_pool::held_bytes() == 0) break;
    if (!schedule.is_in_a_hurry(now) && is_last_thread()) break;
    nap(wakes_seen, schedule.nap(now, os::monotonic_time() - now, has_fills));
  }
  page_pool::is_watched = false;
  page_pool::purge(unlimited);
  is_running = false;
  return nullptr;
}

// With several NUMA nodes, pages have to be faulted in by the thread that will use them.
bool may_fault_ahead() noexcept {
  cpu_set_t allowed{};
  return os::call(SYS_sched_getaffinity, 0, sizeof allowed, &allowed) > 0 && CPU_COUNT(&allowed) > 1 &&
         os::call(SYS_access, "/sys/devices/system/node/node1", F_OK) != 0;
}

}  // namespace

void reset() noexcept {
  is_running = is_napping = must_stop = page_pool::is_watched = false;
  thread_id = 0;
  own_pid = os::call(SYS_getpid);
}

void wake() noexcept {
  ++wakes;
  if (is_napping.exchange(false)) os::call(SYS_futex, &wakes, FUTEX_WAKE_PRIVATE, 1);
  keep_running();
}

void keep_running() noexcept {
  // The child of vfork would take the thread with it.
  if (is_running || is_refused || os::call(SYS_getpid) != own_pid || is_running.exchange(true)) return;
  const ReentrancyGuard guard;
  const os::SavedErrno saved;
  fills::has_idle_core = may_fault_ahead();
  page_pool::is_watched = true;
  const auto thread = start_helper_thread(run, nullptr);
  if (thread) pthread_detach(*thread);
  is_refused = !thread;
  if (!thread) is_running = page_pool::is_watched = false;
}

void stop() noexcept {
  if ((!is_running && thread_id == 0) || os::call(SYS_getpid) != own_pid) return;
  must_stop = true;
  ++wakes;
  os::call(SYS_futex, &wakes, FUTEX_WAKE_PRIVATE, 1);
  // With a bound, since by now the ID may be that of a thread of the program's.
  const nanoseconds deadline = os::monotonic_time() + 1s;
  while ((is_running || os::call(SYS_tgkill, own_pid, thread_id.load(), 0) == 0) && os::monotonic_time() < deadline)
    sched_yield();
  thread_id = 0;
  must_stop = false;
}

std::optional<std::string_view> shortcoming() noexcept {
  if (is_refused)
    return "auto could not start its thread, so a block got huge pages only where its call site was known";
  if (thread_id == 0 || os::knows_advice(os::advice_populate_write)) return std::nullopt;
  return "auto faults pages in ahead of a fill only on Linux 5.14 or later";
}

}  // namespace hf::helper

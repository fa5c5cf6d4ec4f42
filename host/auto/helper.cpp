#include "host/auto/helper.hpp"

#include <linux/capability.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "host/auto/fills.hpp"
#include "host/auto/regrowth.hpp"
#include "host/auto/schedule.hpp"
#include "host/idle.hpp"
#include "host/mappings/table.hpp"
#include "host/mappings/watch.hpp"
#include "host/page_pool.hpp"
#include "os/bare_thread.hpp"
#include "os/check.hpp"
#include "os/helper_thread.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"
#include "os/numa.hpp"
#include "runtime/config.hpp"
#include "runtime/thread_state.hpp"

namespace hf::helper {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

// A program that changes its IDs for each request would otherwise start and stop a thread each time.
constexpr nanoseconds rest_after_pauses = 1s;

constinit std::atomic<bool> runs = false, is_napping = false, is_refused = false, has_forked = false;
constinit std::atomic<int> pauses = 0;
constinit std::atomic<nanoseconds> last_stop{}, rests_until{};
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
  return os::file_status("/proc/self/exe", status) == ENOENT && os::file_status("/proc/self/task", status) == 0 &&
         status.st_nlink <= 2 + 2;
}

// It needs no capability and no real-time priority, and must keep none that the program drops.
void drop_privileges() noexcept {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held{}, none{};
  if (os::call(SYS_capget, &header, held.data()) == 0 && (held[0].permitted | held[1].permitted) != 0)
    os::call(SYS_capset, &header, none.data());
  const long policy = os::call(SYS_sched_getscheduler, 0);
  const sched_param ordinary{};
  if (policy == SCHED_FIFO || policy == SCHED_RR) os::call(SYS_sched_setscheduler, 0, SCHED_OTHER, &ordinary);
}

// Since Linux 6.12 a thread with a short time slice runs as soon as it wakes, though it gets no more time in all.
void ask_for_short_slices() noexcept {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (os::call(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 || attributes.policy != SCHED_OTHER)
    return;
  attributes.slice_nanoseconds = 300'000;
  os::call(SYS_sched_setattr, 0, &attributes, 0);
}

// The kernel answers with 20 less the nice value.
void follow_nice_value() noexcept {
  const long programs = os::call(SYS_getpriority, PRIO_PROCESS, own_pid);
  if (programs > 0 && programs < os::call(SYS_getpriority, PRIO_PROCESS, 0))
    os::call(SYS_setpriority, PRIO_PROCESS, 0, 20 - programs);
}

bool may_give_back() noexcept { return !os::is_bare_thread || !os::is_unmapping_watched(); }

void mend_after_fork(Schedule& schedule, nanoseconds now) noexcept {
  if (has_forked.exchange(false)) schedule.note_fork(now);
  if (!schedule.is_time_to_mend(now)) return;
  const bool is_unfinished = regrowth::make_pass();
  schedule.note_mending(now, os::monotonic_time() - now, is_unfinished);
}

void run() noexcept {
  thread_id = os::call(SYS_gettid);
  drop_privileges();
  ask_for_short_slices();
  os::call(SYS_prctl, PR_SET_NAME, "hugefirst");
  Schedule schedule(os::monotonic_time());
  mappings::Watch watch(os::monotonic_time());
  const bool has_heaps = !config.policy(Space::host).is_off();
  nanoseconds next_roll_call{};
  std::uint32_t wakes_seen = 0;
  for (long faults = 0; pauses == 0;) {
    const nanoseconds now = os::monotonic_time();
    if (const std::uint32_t latest = wakes; std::exchange(wakes_seen, latest) != latest) {
      schedule.note_news(now);
      watch.note_news(now);
    }
    if (schedule.takes_turn_to_purge(now) && has_heaps) {
      if (may_give_back()) {
        idle::purge_unneeded();
      } else if (!mappings::needs_watching || idle::held_bytes() > idle::min_watched_bytes) {
        break;
      }
    }
    const fills::Seen seen = fills::look(schedule.next_look(now), density::kernel);
    const long latest_faults = seen != fills::Seen::progress || mappings::needs_watching ? faults_of_process() : faults;
    const nanoseconds busy = os::monotonic_time() - now;
    const nanoseconds until_next_turn =
        mappings::is_on ? watch.take_turn(now + busy, latest_faults) : Schedule::longest_nap;
    if (seen == fills::Seen::progress) {
      schedule.note_news(now);
      schedule.note_fault(now);
      continue;
    }
    if (std::exchange(faults, latest_faults) != latest_faults) schedule.note_fault(now);

    const bool has_fills = seen != fills::Seen::no_fills;
    if (!schedule.is_in_a_hurry(now)) {
      if (now >= next_roll_call) follow_nice_value();
      mend_after_fork(schedule, now);
      const bool is_needed = mappings::needs_watching || (has_heaps && idle::held_bytes() > 4 * MiB);
      if ((schedule.has_been_idle(now, has_fills) && !is_needed) || (now >= next_roll_call && is_last_thread())) break;
      if (now >= next_roll_call) next_roll_call = now + Schedule::longest_nap;
    }
    if (pauses == 0) nap(wakes_seen, std::min(schedule.nap(now, busy, has_fills), until_next_turn));
  }
  page_pool::is_watched = false;
  runs = false;
}

// A bare thread has to go past libc, where a library that watches for pages to leave would not see them go.
// And a sanitizer has to know of every thread that runs its instrumented code.
bool start(Call call) noexcept {
  // The caller of mmap may hold any lock.
  if (call == Call::mapping || (!is_sanitized && !os::is_unmapping_watched())) {
    is_refused = !os::bare_thread::start(run);
    return !is_refused;
  }
  // libc calls free with the lock held that starting a thread takes.
  if (call == Call::release) return false;
  const ReentrancyGuard guard;
  const auto thread = start_helper_thread([](void*) -> void* { return run(), nullptr; }, nullptr);
  if (thread) pthread_detach(*thread);
  is_refused = !thread;
  return !is_refused;
}

// The child of vfork shares our memory, but not the thread.
bool is_own_process() noexcept { return os::call(SYS_getpid) == own_pid; }

}  // namespace

void reset() noexcept {
  runs = is_napping = has_forked = page_pool::is_watched = false;
  thread_id = pauses = 0;
  own_pid = os::call(SYS_getpid);
  os::bare_thread::forget_in_child();
}

bool is_running() noexcept { return runs.load(std::memory_order_relaxed); }

bool keep_running(Call call) noexcept {
  if (runs) return true;
  if (is_refused || os::monotonic_time() < rests_until.load() || !is_own_process()) return false;
  if (runs.exchange(true)) return true;
  const os::SavedErrno saved;
  // With several NUMA nodes, pages have to be faulted in by the thread that will use them.
  fills::has_idle_core = machine::allowed_cpus() > 1 && !numa::has_several_nodes();
  page_pool::is_watched = true;
  if (pauses == 0 && start(call)) return true;
  runs = page_pool::is_watched = false;
  return false;
}

void nudge() noexcept {
  ++wakes;
  if (is_napping.exchange(false)) os::call(SYS_futex, &wakes, FUTEX_WAKE_PRIVATE, 1);
}

void wake() noexcept {
  nudge();
  keep_running(Call::allocation);
}

void note_fork() noexcept {
  has_forked = true;
  keep_running(Call::release);
}

Pause::Pause() noexcept {
  ++pauses;
  if ((!runs && thread_id == 0) || !is_own_process()) return;
  nudge();
  const nanoseconds now = os::monotonic_time();
  if (now - last_stop.exchange(now) < 2 * rest_after_pauses) rests_until = now + rest_after_pauses;
  // With a bound, since by now the ID may be that of a thread of the program's. It sleeps because a real-time thread
  // that yielded would never let the helper run.
  const timespec moment{0, 20'000};
  while ((runs || os::call(SYS_tgkill, own_pid, thread_id.load(), 0) == 0) && os::monotonic_time() < now + 1s)
    os::call(SYS_nanosleep, &moment, nullptr);
  thread_id = 0;
  // The program may not call us again. It may also be in a signal handler.
  if (os::held_mutexes == 0 && !config.policy(Space::host).is_off() && idle::held_bytes() > idle::min_watched_bytes)
    idle::trim();
}

Pause::~Pause() { --pauses; }

void retire() noexcept {
  if (own_pid == 0 || !is_own_process()) return;
  is_refused = true;
  density::may_probe = false;
  const Pause pause;
}

std::optional<std::string_view> shortcoming() noexcept {
  if (!density::may_probe) return "the program confined itself, so auto stopped measuring density and ended its thread";
  if (is_refused)
    return "auto could not start its thread, so a block got huge pages only where its call site was known";
  if (thread_id == 0 || os::knows_advice(os::advice_populate_write)) return std::nullopt;
  return "auto faults pages in ahead of a fill only on Linux 5.14 or later";
}

}  // namespace hf::helper

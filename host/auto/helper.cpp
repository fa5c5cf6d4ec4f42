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
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "os/own_threads.hpp"
#include "os/signals.hpp"
#include "os/thread_status.hpp"
#include "runtime/config.hpp"

namespace hf::helper {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

// A program that changes its IDs for each request would otherwise start and stop a thread each time.
constexpr nanoseconds rest_after_pauses = 1s;

constinit std::atomic<bool> has_run = false, was_refused = false, has_forked = false, resumes_at_wait = false;
constinit std::atomic<nanoseconds> last_stop{}, rests_until{};

os::OwnThread& thread() noexcept { return os::own_threads::background(); }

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
  const long programs = os::call(SYS_getpriority, PRIO_PROCESS, os::call(SYS_getpid));
  if (programs > 0 && programs < os::call(SYS_getpriority, PRIO_PROCESS, 0))
    os::call(SYS_setpriority, PRIO_PROCESS, 0, 20 - programs);
}

void mend_after_fork(Schedule& schedule, nanoseconds now) noexcept {
  if (has_forked.exchange(false)) schedule.note_fork(now);
  if (!schedule.is_time_to_mend(now)) return;
  const bool is_unfinished = regrowth::make_pass();
  schedule.note_mending(now, os::monotonic_time() - now, is_unfinished);
}

void run(os::OwnThread& self) noexcept {
  has_run = true;
  drop_privileges();
  ask_for_short_slices();
  os::call(SYS_prctl, PR_SET_NAME, "hugefirst");
  Schedule schedule(os::monotonic_time());
  mappings::Watch watch(os::monotonic_time());
  const bool has_heaps = !config.policy(Space::host).is_off();
  nanoseconds next_roll_call = os::monotonic_time() + 10ms;
  std::uint32_t wakes_seen = self.wakes() - 1;
  for (long faults = 0; !self.is_asked_to_end() && density::may_probe();) {
    const nanoseconds now = os::monotonic_time();
    if (const std::uint32_t latest = self.wakes(); std::exchange(wakes_seen, latest) != latest) {
      schedule.note_news(now);
      watch.note_news(now);
    }
    if (now >= next_roll_call) {
      if (self.is_in_the_way()) break;
      follow_nice_value();
      next_roll_call = now + os::OwnThread::longest_nap / 2;
    }
    const bool gives_back = page_pool::is_watched = has_heaps && !os::is_unmapping_watched();
    if (gives_back) idle::make_room(0, nullptr);
    if (schedule.takes_turn_to_purge(now) && gives_back) idle::purge_unneeded();
    const fills::Seen seen = fills::look(schedule.next_look(now), density::kernel);
    const long latest_faults =
        seen != fills::Seen::progress || mappings::needs_watching ? os::thread_status::page_faults() : faults;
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
      mend_after_fork(schedule, now);
      const bool is_needed = mappings::needs_watching || (gives_back && idle::held_bytes() > 4 * MiB);
      if (schedule.has_been_idle(now, has_fills) && !is_needed) break;
    }
    self.nap(wakes_seen, std::min(schedule.nap(now, busy, has_fills), until_next_turn));
  }
  page_pool::is_watched = false;
}

// The program may not call us again, and then nobody would give its idle memory back.
void stop() noexcept {
  if (os::own_threads::is_vfork_child()) return;
  const bool was_running = is_running();
  os::own_threads::stop_all();
  if (!was_running || config.policy(Space::host).is_off() || idle::held_bytes() <= idle::min_watched_bytes) return;
  const os::NotWaiting not_waiting;
  idle::trim_without_waiting();
}

}  // namespace

void reset() noexcept { has_forked = resumes_at_wait = page_pool::is_watched = false; }

bool is_running() noexcept { return thread().is_running(); }

bool gives_memory_back() noexcept { return is_running() && !os::is_unmapping_watched(); }

bool keep_running() noexcept {
  if (is_running()) return true;
  if (!density::may_probe() || os::monotonic_time() < rests_until.load()) return false;
  // With several NUMA nodes, pages have to be faulted in by the thread that will use them.
  fills::has_idle_core = machine::allowed_cpus() > 1 && !numa::has_several_nodes();
  if (thread().start(run) || is_running()) return true;
  was_refused = true;
  return false;
}

void nudge() noexcept { thread().wake(); }

void wake() noexcept {
  nudge();
  keep_running();
}

void note_fork(bool has_pages_to_mend) noexcept {
  if (has_pages_to_mend) has_forked = true;
  if (!os::own_threads::program_has_one_thread()) return void(has_pages_to_mend && keep_running());
  if (has_pages_to_mend || is_running()) resumes_at_wait = true;
  stop();
}

void note_wait() noexcept {
  if (resumes_at_wait.load(std::memory_order_relaxed) && keep_running()) resumes_at_wait = false;
}

bool is_away_after_fork() noexcept { return resumes_at_wait.load(std::memory_order_relaxed) && !is_running(); }

MakeWay::MakeWay() noexcept : was_running_(is_running() && !os::own_threads::is_vfork_child()) { stop(); }

void MakeWay::note_result(bool has_failed) const noexcept {
  if (!was_running_) return;
  if (has_failed) return void(keep_running());
  const nanoseconds now = os::monotonic_time();
  if (now - last_stop.exchange(now) < 2 * rest_after_pauses) rests_until = now + rest_after_pauses;
}

std::optional<std::string_view> shortcoming() noexcept {
  if (!medium::follows_density && !mappings::is_on) return std::nullopt;
  if (os::sandbox::is_confined())
    return "the program confined itself, so auto stopped measuring density and ended its thread";
  if (!density::may_probe()) return "the program serves its own page faults, so auto stopped measuring density";
  if (was_refused && !has_run)
    return "auto could not start its thread, so a block got huge pages only where its call site was known";
  if (!has_run || os::knows_advice(os::advice_populate_write)) return std::nullopt;
  return "auto faults pages in ahead of a fill only on Linux 5.14 or later";
}

}  // namespace hf::helper

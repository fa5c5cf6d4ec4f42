#include "host/background/thread.hpp"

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

#include <sys/wait.h>
#include "host/background/idle.hpp"
#include "host/background/prefault.hpp"
#include "host/background/schedule.hpp"
#include "host/common/mapping_count.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/follower.hpp"
#include "host/density/probe.hpp"
#include "host/density/speculation.hpp"
#include "host/mappings/events.hpp"
#include "host/mappings/share.hpp"
#include "host/shared/follower.hpp"
#include "host/shared/pages.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/own_threads.hpp"
#include "os/signals.hpp"
#include "os/thread_status.hpp"
#include "runtime/config.hpp"

namespace hf::background {
namespace {

using namespace std::chrono_literals;
using namespace density;
using std::chrono::nanoseconds;

// A program that changes its IDs for each request would otherwise start and stop a thread each time.
constexpr nanoseconds rest_after_pauses = 1s;

// Long enough for a program to count its threads.
constexpr nanoseconds absence_after_fork = 100ms;

constinit std::atomic<bool> has_run = false, was_refused = false, has_forked = false, resumes_at_wait = false;
constinit std::atomic<bool> is_precaution = false;  // The next one is started only in case it is needed.
constinit std::atomic<nanoseconds> last_stop{}, rests_until{}, last_fork{};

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

bool has_children() noexcept {
  siginfo_t child{};
  return os::call(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) != -ECHILD;
}

bool may_give_back() noexcept { return !config.policy(Space::host).is_off() && !os::is_unmapping_watched(); }

// One life of the thread.
class ThreadRun {
 public:
  explicit ThreadRun(os::OwnThread& self) noexcept : self_(self), schedule_(os::monotonic_time()) {}

  void run() noexcept {
    for (std::uint32_t wakes_seen = self_.wakes(); !self_.is_asked_to_end() && probe::is_allowed();) {
      const nanoseconds now = os::monotonic_time();
      if (const std::uint32_t latest = self_.wakes(); std::exchange(wakes_seen, latest) != latest)
        schedule_.note_news(now);
      if (schedule_.is_time_to_look(now)) look(now);
      if (may_give_back()) idle::make_room(0, nullptr);
      if (now >= next_sleep_check_) give_back_if_asleep(now);
      if (now >= next_review_) {
        if (self_.is_in_the_way() ||
            ((is_precaution_ ? schedule_.has_been_quiet(now) : schedule_.has_been_idle(now)) && !is_needed()))
          break;
        review(now);
        next_review_ = now + os::OwnThread::longest_nap / 2;
      }
      if (has_forked.exchange(false)) charges::collapse_all_again(), schedule_.note_fork(now);
      if (schedule_.is_time_to_collapse(now)) collapse();
      if (!prefault::step()) self_.nap(wakes_seen, schedule_.nap(os::monotonic_time()));
    }
  }

 private:
  static bool is_needed() noexcept {
    return follower::has_enough_to_follow() || shared::follower::has_enough_to_follow() ||
           (may_give_back() && idle::held_bytes() > tuning::min_watched_excess_bytes);
  }

  // The program may grow with no call, by touching what it has long had.
  void look(nanoseconds now) noexcept {
    const nanoseconds cpu_time = os::cpu_time_of_thread();
    const long faults = os::thread_status::page_faults();
    // Many such threads add up, so each waits for as many faults as filling a granule takes.
    const bool is_patient = is_precaution_ && shared::follower::is_one_of_many() && !needs_following;
    const bool has_faults = faults - faults_ >= (is_patient ? static_cast<long>(huge_page_bytes / page_bytes) : 1);
    if (has_faults) faults_ = faults;
    follower::Progress progress;
    if (has_faults) {
      is_active_ = true;
      const bool is_due =
          now - last_measured_ >= tuning::longest_nap_among_faults || budget::advisable_bytes() < huge_page_bytes;
      const std::size_t grown = is_due ? (last_measured_ = now, budget::measure_process()) : 0;
      progress = follower::look(pagemap_, now);
      if (may_give_back()) idle::make_room(std::max(grown, progress.bytes_above_peak), nullptr);
    }
    const bool may_have_written = has_faults || shared::pages::is_in_a_fill(now);
    const nanoseconds spared = may_have_written ? shared::follower::look(pagemap_) : 0ns;
    schedule_.note_look(os::monotonic_time(), os::cpu_time_of_thread() - cpu_time - spared, may_have_written,
                        progress.has_advised || spared != 0ns);
  }

  void give_back_if_asleep(nanoseconds now) noexcept {
    next_sleep_check_ = now + tuning::shortest_sleep / 2;
    const nanoseconds cpu_time = os::time_by(CLOCK_PROCESS_CPUTIME_ID) - os::cpu_time_of_thread();
    const std::size_t held = may_give_back() ? idle::held_bytes() : 0;
    if (!schedule_.has_slept(now, cpu_time, held) || held <= tuning::idle_budget_bytes) return;
    idle::excess_bytes() > budget::cap_bytes() ? idle::purge_all() : idle::trim();
  }

  void review(nanoseconds now) noexcept {
    follow_nice_value();
    mapping_count::update();
    // Others in the cgroup may grow while this process sleeps.
    if (std::exchange(is_active_, false) || idle::is_worth_watching() || budget::is_resting()) {
      if (now >= next_supply_) {
        const nanoseconds cpu_time = os::cpu_time_of_thread();
        budget::measure_supply(now);
        next_supply_ = now + 10 * tuning::rest_otherwise * (os::cpu_time_of_thread() - cpu_time);
      }
      if (may_give_back()) idle::keep_within(budget::cap_bytes());
      speculation::withdraw(saturating_minus(charges::bytes(), budget::cap_bytes()));
    }
    speculation::split_partly_freed();
    if (schedule_.takes_turn_to_purge(now)) {
      if (may_give_back()) idle::purge_unneeded();
      if (charges::bytes() != 0) budget::measure_process(), speculation::withdraw_idle();
    }
    if (config.is_live && now >= next_share_ && pagemap_.is_open()) {
      mappings::share::measure_live();
      next_share_ = now + std::max<nanoseconds>(1s, 100 * (os::monotonic_time() - now));
    }
  }

  void collapse() noexcept {
    const nanoseconds cpu_time = os::cpu_time_of_thread();
    const auto result = shared::follower::collapse(pagemap_, os::monotonic_time() + 1ms) ? follower::Collapsed::some
                        : charges::to_collapse.first_in(everywhere) != 0 && machine::can_collapse()
                            ? follower::collapse(pagemap_, os::monotonic_time() + 1ms)
                            : follower::Collapsed::all;
    const nanoseconds now = os::monotonic_time(), busy = os::cpu_time_of_thread() - cpu_time;
    if (result == follower::Collapsed::all_but_shared && has_children()) return schedule_.note_shared(now, busy);
    schedule_.note_collapsing(now, busy, result == follower::Collapsed::some,
                              machine::cpu_count() > 1 && !shared::follower::is_one_of_many());
  }

  os::OwnThread& self_;
  Schedule schedule_;
  Pagemap pagemap_;
  long faults_ = 0;
  bool is_active_ = false;
  const bool is_precaution_ = is_precaution.exchange(false);
  nanoseconds next_review_ = os::monotonic_time() + 10ms, last_measured_ = os::monotonic_time(), next_sleep_check_{},
              next_supply_{}, next_share_{};
};

void run(os::OwnThread& self) noexcept {
  has_run = true;
  drop_privileges();
  ask_for_short_slices();
  os::call(SYS_prctl, PR_SET_NAME, "hugefirst");
  if (!budget::knows_supply()) budget::measure_supply(os::monotonic_time());
  ThreadRun(self).run();
}

// The program may not call us again, and then nobody would give its idle memory back.
void stop() noexcept {
  if (os::own_threads::is_vfork_child()) return;
  const bool was_running = is_running();
  os::own_threads::stop_all();
  if (!was_running || config.policy(Space::host).is_off() || !idle::is_worth_watching()) return;
  const os::NotWaiting not_waiting;
  idle::trim_without_waiting();
}

}  // namespace

void reset() noexcept {
  has_forked = resumes_at_wait = false;
  prefault::restart_in_child();
}

// Nothing else would tell us that it fills the shared memory which it has inherited.
void start_in_child() noexcept {
  if ((is_precaution = shared::follower::restart_in_child())) keep_running();
}

bool is_running() noexcept { return thread().is_running(); }

bool gives_memory_back() noexcept { return is_running() && !os::is_unmapping_watched(); }

bool keep_running() noexcept {
  if (is_running()) return true;
  if (!probe::is_allowed() || os::monotonic_time() < rests_until.load()) return false;
  if (thread().start(run) || is_running()) return true;
  was_refused = true;
  return false;
}

void nudge() noexcept { thread().wake(); }

void wake() noexcept {
  nudge();
  keep_running();
}

void note_fork() noexcept {
  const bool has_pages_to_join = charges::has_advised(tuning::min_followed_bytes);
  if (has_pages_to_join) has_forked = true;
  if (!os::own_threads::program_has_one_thread()) return void(has_pages_to_join && keep_running());
  if (has_pages_to_join || is_running()) resumes_at_wait = true;
  last_fork = os::monotonic_time();
  stop();
}

void note_wait() noexcept {
  if (resumes_at_wait.load(std::memory_order_relaxed) && keep_running()) resumes_at_wait = false;
}

bool is_away_after_fork() noexcept {
  return resumes_at_wait.load(std::memory_order_relaxed) &&
         os::monotonic_time() - last_fork.load() < absence_after_fork;
}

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
  if (!probe::is_allowed()) return "the program serves its own page faults, so auto stopped measuring density";
  if (was_refused && !has_run)
    return "auto could not start its thread, so a block got huge pages only where its call site was known";
  if (budget::has_ever_rested())
    return "page faults had to wait for compaction, so for a while auto made huge pages only in the background";
  return std::nullopt;
}

}  // namespace hf::background

#include "os/own_threads.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>

#include <climits>
#include <cstdlib>

#include "core/size.hpp"
#include "os/check.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"
#include "os/signals.hpp"
#include "os/thread_status.hpp"
#include "os/worker_thread.hpp"

namespace hf::os {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t stack_bytes = 128 * KiB;

// More than all of this library's thread-local variables take.
constexpr std::size_t own_variables_bytes = 16 * KiB;

constinit own_threads::All before_start{};

// For each thread: its stack, and room on both sides of the thread pointer for the variables and libc's record.
// Unlike the rest of a thread's record, these last through a fork, as the mappings do.
constinit std::array<char*, 1 + own_threads::max_file_threads> memories{};

std::span<OwnThread> each_thread() noexcept { return own_threads::all->threads; }

std::size_t running_threads() noexcept {
  return static_cast<std::size_t>(std::ranges::count_if(each_thread(), &OwnThread::is_running));
}

std::size_t variables_bytes() noexcept {
  const auto distance = [](const void* variable) {
    return static_cast<std::size_t>(std::abs(static_cast<const char*>(variable) - arch::thread_pointer()));
  };
  return round_up(std::max(distance(&is_bare_thread), distance(&errno)) + own_variables_bytes, page_bytes);
}

// Since Linux 5.9. An empty range is refused for being one.
bool has_close_range() noexcept { return call(SYS_close_range, 1, 0, 0) == -EINVAL; }

// A copy of the program's descriptor would keep its pipe open, or its file locked.
void empty_descriptor_table(bool is_shared) noexcept {
  constexpr int unshares_first = 2;
  if (is_shared) return void(call(SYS_close_range, 0, UINT_MAX, unshares_first));
  // This leaves a number for the next call's file.
  call(SYS_close, 0);
  const thread_status::Status status = thread_status::of_this_thread();
  for (std::uint64_t number = status.is_known ? status.descriptor_slots : 1024; number-- > 0;) call(SYS_close, number);
}

}  // namespace

int OwnThread::enter(void* self) noexcept {
  OwnThread& thread = *static_cast<OwnThread*>(self);
  is_bare_thread = has_own_descriptors = true;
  waiting_flag = &thread.is_held_up;
  thread.last_id_ = static_cast<pid_t>(call(SYS_gettid));
  empty_descriptor_table(thread.shares_descriptors_);
  ++thread.starts_;
  call(SYS_futex, &thread.starts_, FUTEX_WAKE_PRIVATE, INT_MAX);
  thread.run_(thread);
  // The status of a process whose threads all leave by the exit system call is that of the last.
  const int status = thread_status::exit_status_of_main_thread();
  if (&thread == &own_threads::background()) has_bare_thread = false;
  thread.is_running_ = false;
  return status;
}

bool OwnThread::clone_bare() noexcept {
  while (const pid_t last = id_) call(SYS_futex, &id_, FUTEX_WAIT, last, nullptr);
  char*& memory = memories[static_cast<std::size_t>(this - each_thread().data())];
  if (memory == nullptr) memory = static_cast<char*>(map_table(stack_bytes + 2 * variables_bytes()));
  if (memory == nullptr) return false;
  char* const thread_pointer = memory + stack_bytes + variables_bytes();
  arch::set_up_thread_pointer(thread_pointer);

  // Those that sandboxes and emulators know from pthread_create.
  const int flags = CLONE_VM | CLONE_FS | CLONE_SYSVSEM | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS |
                    CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID | (shares_descriptors_ ? CLONE_FILES : 0);
  const SavedErrno saved;
  std::uint64_t blocked = UINT64_MAX;
  call(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, &blocked, sizeof blocked);
  const bool has_started = clone(enter, memory + stack_bytes, flags, this, &id_, thread_pointer, &id_) > 0;
  call(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, nullptr, sizeof blocked);
  return has_started;
}

bool OwnThread::start(void (*run)(OwnThread&) noexcept) noexcept {
  if (monotonic_time() < rests_until_.load() || !own_threads::may_have_threads()) return false;
  const BlockedSignals blocked;
  if (is_running_.exchange(true)) return false;
  is_asked_to_end_ = is_held_up = false;
  const std::uint32_t earlier_starts = starts_;
  run_ = run;
  shares_descriptors_ = is_sanitized || has_close_range();
  const bool takes_locks = this == &own_threads::background();
  if (takes_locks) has_bare_thread = true;
  // A sanitizer has to know of every thread that runs its instrumented code.
  const auto known =
      is_sanitized ? start_worker_thread([](void* self) { return enter(self), self; }, this) : std::nullopt;
  if (known ? pthread_detach(*known) == 0 : !is_sanitized && clone_bare()) {
    // Until then it has the program's descriptors, which the program may be about to close.
    while (starts_ == earlier_starts) call(SYS_futex, &starts_, FUTEX_WAIT_PRIVATE, earlier_starts, nullptr);
    return true;
  }
  if (takes_locks) has_bare_thread = false;
  rests_until_ = monotonic_time() + 1s;
  return is_running_ = false;
}

void OwnThread::wake() noexcept {
  ++wakes_;
  if (is_napping_.exchange(false)) call(SYS_futex, &wakes_, FUTEX_WAKE_PRIVATE, 1);
}

void OwnThread::nap(std::uint32_t wakes_seen, std::chrono::nanoseconds length) noexcept {
  const timespec limit{0, length.count()};
  is_napping_ = true;
  if (!is_asked_to_end_) call(SYS_futex, &wakes_, FUTEX_WAIT_PRIVATE, wakes_seen, &limit);
  is_napping_ = false;
}

void OwnThread::stop() noexcept {
  if (!is_running_ && last_id_ == 0) return;
  // The kernel lists a thread for a moment after it has let go of its memory. A thread of the program's may have the
  // ID by now, or a debugger may keep the thread, hence the bound.
  const auto is_listed = [&] {
    struct stat status {};
    return last_id_ != 0 && file_status(Text<48>("/proc/self/task/", last_id_.load()).c_str(), status) == 0;
  };
  const auto began = monotonic_time();
  // It sleeps because a real-time thread that yielded would never let ours run.
  for (const timespec moment{0, 20'000}; is_running_ || is_listed(); call(SYS_nanosleep, &moment, nullptr)) {
    is_asked_to_end_ = true;
    wake();
    if (monotonic_time() - began > (is_held_up ? 1ms : 1000ms)) break;
  }
  if (!is_running_) last_id_ = 0;
}

bool OwnThread::is_in_the_way() noexcept {
  const thread_status::Status own = thread_status::of_this_thread(), main = thread_status::of_main_thread();
  const bool is_noticed = !own.is_known || !main.is_known || own.has_signal ||
                          (main.has_ended ? main.threads <= 1 + running_threads() : !own.is_bound_as(main));
  // Whatever the program is at, it may well do again.
  if (is_noticed) rests_until_ = monotonic_time() + 1s;
  return is_noticed;
}

namespace own_threads {

constinit All* all = &before_start;

void adopt_process() noexcept {
  if (all == &before_start) {
    void* const page = map_table(sizeof(All));
    if (page == nullptr) return;
    advise(page, page_bytes, MADV_WIPEONFORK);
    all = static_cast<All*>(page);
    has_same_threads = &all->is_adopted;
  }
  std::construct_at(all)->is_adopted = true;
  has_bare_thread = false;
}

// libc remembers each thread's ID, and shows it in the number of the thread's CPU clock. Under a filter we do not ask.
bool is_vfork_child() noexcept {
  clockid_t clock = 0;
  return all->is_adopted && !(sandbox::is_filtered() && libc::is_single_threaded()) &&
         pthread_getcpuclockid(pthread_self(), &clock) == 0 && ~(clock >> 3) != call(SYS_gettid);
}

// A filter may kill for a clone, unless the program's own threads show that it does not.
bool may_have_threads() noexcept {
  return all->is_adopted && !sandbox::is_confined() && !(sandbox::has_inherited_filter && libc::is_single_threaded()) &&
         !is_vfork_child();
}

void stop_all() noexcept {
  for (OwnThread& thread : each_thread()) thread.stop();
}

// A folder has two links, and one more for each folder in it.
bool program_has_one_thread() noexcept {
  struct stat status {};
  return libc::is_single_threaded() ||
         (file_status("/proc/self/task", status) == 0 && status.st_nlink <= 2 + 1 + running_threads());
}

}  // namespace own_threads
}  // namespace hf::os

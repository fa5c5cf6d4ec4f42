#include "shim/libc/process_calls.hpp"

#include <linux/seccomp.h>

#include <cstdarg>

#include "host/background/thread.hpp"
#include "os/libc.hpp"
#include "os/machine.hpp"
#include "os/own_threads.hpp"
#include "shim/libc/next.hpp"
#include "shim/libc/observe.hpp"
#include "shim/record.hpp"
#include "trace/recorder.hpp"

namespace hf {
namespace {

// Setting no_new_privs is the step before a filter, which may then be installed past libc.
bool confines(const SystemCall& call) noexcept {
  if (call.number == SYS_prctl) return call.integer(0) == PR_SET_NO_NEW_PRIVS || call.integer(0) == PR_SET_SECCOMP;
  return call.number == SYS_landlock_restrict_self ||
         (call.number == SYS_seccomp && static_cast<unsigned>(call.integer(0)) <= SECCOMP_SET_MODE_FILTER);
}

// Once it has succeeded we make no other call, not even one on signals: the strictest mode kills for nearly all.
long confine(const SystemCall& call, Make make) {
  if (os::sandbox::is_confined() || os::own_threads::is_vfork_child()) return make(call);
  return background::make_way_for([&] {
    ++os::sandbox::confinements;
    const long result = make(call);
    if (result < 0) --os::sandbox::confinements;
    return result;
  });
}

void note_ending(pid_t child, int wait_status) noexcept {
  if (child <= 0 || WIFSTOPPED(wait_status) || WIFCONTINUED(wait_status) || os::own_threads::is_vfork_child()) return;
  const os::SavedErrno saved;
  record::note_ending(child, wait_status);
  trace::note_child_ended(child, wait_status);
}

// A process that is killed, or that exits past libc, cannot say so itself.
template <class Wait>
pid_t wait_and_note(int* status, Wait wait) {
  background::note_wait();
  int own = 0;
  const pid_t child = wait(status != nullptr ? status : &own);
  if (child > 0) note_ending(child, status != nullptr ? *status : own);
  return child;
}

template <class Change>
int change_user(uid_t effective, Change change) {
  if (effective != static_cast<uid_t>(-1)) trace::hand_file_to(effective);
  return background::make_way_for(change);
}

}  // namespace

long observe_process_call(const SystemCall& call, Make make) {
  if (confines(call)) return confine(call, make);
  switch (call.number) {
    // The kernel refuses some changes of namespace to a process with several threads, and a change of IDs would leave
    // ours out. A process whose last thread has left is gone at once.
    // clang-format off
    case SYS_unshare: case SYS_setns: case SYS_setuid: case SYS_setgid: case SYS_setreuid: case SYS_setregid:
    case SYS_setresuid: case SYS_setresgid: case SYS_setgroups: case SYS_capset: case SYS_exit:
      // clang-format on
      return background::make_way_for([&] { return make(call); });
    default:
      const long result = observe(call, make);
      if (call.number == SYS_prctl && call.integer(0) == PR_SET_THP_DISABLE) machine::forget_thp_setting();
      return result;
  }
}

}  // namespace hf

using namespace hf;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
#pragma GCC visibility push(default)
extern "C" {

int prctl(int option, ...) noexcept {
  std::va_list list;
  va_start(list, option);
  const SystemCall call{SYS_prctl,         option, va_arg(list, long), va_arg(list, long), va_arg(list, long),
                        va_arg(list, long)};
  va_end(list);
  return as_libc_result(observe_process_call(call, by_libc<next::prctl>));
}

// libc has more to do for these than the system call.
#define HF_WITHOUT_OUR_THREADS(name, parameters, ...)                               \
  int name parameters {                                                             \
    return background::make_way_for([&] { return next::name.get()(__VA_ARGS__); }); \
  }

#define HF_CHANGE_USER(name, parameters, effective, ...)                          \
  int name parameters {                                                           \
    return change_user(effective, [&] { return next::name.get()(__VA_ARGS__); }); \
  }

#define HF_WAIT(name, parameters, ...)                                                       \
  pid_t name parameters {                                                                    \
    return wait_and_note(status, [&](int* place) { return next::name.get()(__VA_ARGS__); }); \
  }

// clang-format off
HF_WITHOUT_OUR_THREADS(unshare, (int flags) noexcept, flags)
HF_WITHOUT_OUR_THREADS(setns, (int descriptor, int kind) noexcept, descriptor, kind)
HF_CHANGE_USER(setuid, (uid_t id) noexcept, id, id)
HF_WITHOUT_OUR_THREADS(setgid, (gid_t id) noexcept, id)
HF_CHANGE_USER(seteuid, (uid_t id) noexcept, id, id)
HF_WITHOUT_OUR_THREADS(setegid, (gid_t id) noexcept, id)
HF_CHANGE_USER(setreuid, (uid_t real, uid_t effective) noexcept, effective, real, effective)
HF_WITHOUT_OUR_THREADS(setregid, (gid_t real, gid_t effective) noexcept, real, effective)
HF_CHANGE_USER(setresuid, (uid_t real, uid_t effective, uid_t saved) noexcept, effective, real, effective, saved)
HF_WITHOUT_OUR_THREADS(setresgid, (gid_t real, gid_t effective, gid_t saved) noexcept, real, effective, saved)
HF_WITHOUT_OUR_THREADS(setgroups, (size_t count, const gid_t* groups) noexcept, count, groups)
HF_WITHOUT_OUR_THREADS(initgroups, (const char* user, gid_t group), user, group)

HF_WAIT(wait, (int* status), place)
HF_WAIT(waitpid, (pid_t child, int* status, int options), child, place, options)
HF_WAIT(wait3, (int* status, int options, rusage* usage) noexcept, place, options, usage)
HF_WAIT(wait4, (pid_t child, int* status, int options, rusage* usage) noexcept, child, place, options, usage)
// clang-format on

int waitid(idtype_t kind, id_t id, siginfo_t* child, int options) {
  background::note_wait();
  const int result = next::waitid.get()(kind, id, child, options);
  if (result != 0 || child == nullptr) return result;
  if (child->si_code == CLD_EXITED) note_ending(child->si_pid, W_EXITCODE(child->si_status, 0));
  if (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED) note_ending(child->si_pid, child->si_status);
  return result;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

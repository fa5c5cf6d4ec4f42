// Calls for which our helper thread is stopped. The kernel refuses some changes of namespace to a process with several
// threads, and a change of IDs or a sandbox would leave the helper out.
#include <grp.h>
#include <hugefirst/types.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdarg>

#include "host/auto/helper.hpp"
#include "os/loader.hpp"
#include "os/machine.hpp"
#include "shim/confinement.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
#define HF_WITHOUT_HELPER(name, parameters, ...)                   \
  extern "C" HUGEFIRST_API int name parameters {                   \
    static constinit hf::loader::Next<decltype(name)> next(#name); \
    const hf::helper::Pause pause;                                 \
    return next.get()(__VA_ARGS__);                                \
  }

// clang-format off
HF_WITHOUT_HELPER(unshare, (int flags) noexcept, flags)
HF_WITHOUT_HELPER(setns, (int descriptor, int kind) noexcept, descriptor, kind)
HF_WITHOUT_HELPER(setuid, (uid_t id) noexcept, id)
HF_WITHOUT_HELPER(setgid, (gid_t id) noexcept, id)
HF_WITHOUT_HELPER(seteuid, (uid_t id) noexcept, id)
HF_WITHOUT_HELPER(setegid, (gid_t id) noexcept, id)
HF_WITHOUT_HELPER(setreuid, (uid_t real, uid_t effective) noexcept, real, effective)
HF_WITHOUT_HELPER(setregid, (gid_t real, gid_t effective) noexcept, real, effective)
HF_WITHOUT_HELPER(setresuid, (uid_t real, uid_t effective, uid_t saved) noexcept, real, effective, saved)
HF_WITHOUT_HELPER(setresgid, (gid_t real, gid_t effective, gid_t saved) noexcept, real, effective, saved)
HF_WITHOUT_HELPER(setgroups, (size_t count, const gid_t* groups) noexcept, count, groups)
HF_WITHOUT_HELPER(initgroups, (const char* user, gid_t group), user, group)
// clang-format on
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

extern "C" HUGEFIRST_API int prctl(int option,
                                   ...) noexcept {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  using namespace hf;
  std::va_list list;
  va_start(list, option);
  const std::array words = {va_arg(list, long), va_arg(list, long), va_arg(list, long), va_arg(list, long)};
  va_end(list);
  if (option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP) note_confinement();
  static constinit loader::Next<decltype(prctl)> next("prctl");
  const int result = next.get()(option, words[0], words[1], words[2], words[3]);
  if (option == PR_SET_THP_DISABLE) machine::forget_thp_setting();
  return result;
}

// Calls that our helper thread would make fail, so it is stopped first. The kernel refuses some changes of namespace to
// a process with several threads. libc makes each thread change its IDs, and aborts if only some have the capability.
#include <grp.h>
#include <hugefirst/types.h>
#include <sched.h>
#include <unistd.h>

#include "host/auto/helper.hpp"
#include "os/loader.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
#define HF_WITHOUT_HELPER(name, parameters, ...)                   \
  extern "C" HUGEFIRST_API int name parameters {                   \
    static constinit hf::loader::Next<decltype(name)> next(#name); \
    hf::helper::stop();                                            \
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

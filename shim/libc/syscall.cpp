// syscall(), which allocators, sandboxes and other libraries' hooks use to get past libc's functions.
#include "shim/libc/syscall.hpp"

#include "os/libc.hpp"
#include "os/memory.hpp"
#include "shim/libc/next.hpp"
#include "shim/libc/process_calls.hpp"

using namespace hf;

namespace {

long syscall_before_start(long number, long a, long b, long c, long d, long e, long f) noexcept {
  return as_libc_result<long>(arch::system_call(number, a, b, c, d, e, f));
}

}  // namespace

// shim/arch/ looks a call's number up in this table, and jumps to one of the two functions after it.
extern "C" {

[[gnu::used]] extern constexpr std::array<bool, 512> hugefirst_is_watched = [] {
  std::array<bool, 512> table{};
  // clang-format off
  for (const std::size_t number : std::to_array<std::size_t>({
           SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_pkey_mprotect, SYS_madvise, SYS_process_madvise, SYS_mlock,
           SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_mbind, SYS_set_mempolicy_home_node, SYS_mseal, SYS_shmat,
           SYS_vmsplice, SYS_userfaultfd, SYS_ioctl, SYS_prctl, SYS_seccomp, SYS_landlock_restrict_self, SYS_unshare,
           SYS_setns, SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups,
           SYS_capset, SYS_exit, SYS_shmdt, SYS_fallocate})) {
    // clang-format on
    table[number] = true;
  }
  return table;
}();

[[gnu::used]] constinit auto* hugefirst_next_syscall = syscall_before_start;

[[gnu::used]] long hugefirst_watched_syscall(int number, long a, long b, long c, long d, long e, long f) noexcept {
  // A hook behind us ends in this function, with a call that we have seen already.
  if (os::PassingCall::whose(number, static_cast<std::uintptr_t>(a)) != os::PassingCall::Whose::nobodys)
    return hugefirst_next_syscall(number, a, b, c, d, e, f);
  const Make by_next = [](const SystemCall& call) {
    const long result = std::apply(hugefirst_next_syscall, std::tuple_cat(std::tuple(call.number), call.arguments));
    return result == -1 ? -errno : result;
  };
  return as_libc_result<long>(observe_process_call({number, a, b, c, d, e, f}, by_next));
}

}  // extern "C"

void hf::find_next_syscall() noexcept {
  hugefirst_next_syscall =
      reinterpret_cast<decltype(hugefirst_next_syscall)>(reinterpret_cast<void*>(next::syscall.get()));
}

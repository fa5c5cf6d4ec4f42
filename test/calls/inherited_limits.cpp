// Limits that a launcher put on the process before exec, where the library could not see it done.
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <algorithm>

#include "test/calls/modes.hpp"

namespace test {
namespace {

using CallNumbers = std::vector<unsigned>;

// Those of glibc's loader, its start-up and its malloc, in any release, and plain_program's sleep.
const CallNumbers calls_of_glibc = {
#ifdef __x86_64__
    SYS_access,
    SYS_arch_prctl,
    SYS_open,
    SYS_stat,
    SYS_readlink,
#endif
    SYS_execve,
    SYS_exit_group,
    SYS_brk,
    SYS_mmap,
    SYS_munmap,
    SYS_mremap,
    SYS_mprotect,
    SYS_madvise,
    SYS_openat,
    SYS_close,
    SYS_read,
    SYS_pread64,
    SYS_lseek,
    SYS_fstat,
    SYS_newfstatat,
    SYS_faccessat,
    SYS_readlinkat,
    SYS_getcwd,
    SYS_uname,
    SYS_set_tid_address,
    SYS_set_robust_list,
    SYS_rseq,
    SYS_prlimit64,
    SYS_getrandom,
    SYS_futex,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_sched_getaffinity,
    SYS_clock_gettime,
    SYS_nanosleep,
    SYS_clock_nanosleep};

// Runs plain_program with no environment but the library's, as a service manager does, and a filter on these calls.
std::string ending_under_filter(const CallNumbers& fatal) {
  std::vector<sock_filter> code = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call : fatal) {
    code.insert(code.end(),
                {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)});
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter{static_cast<unsigned short>(code.size()), code.data()};

  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("HUGEFIRST_") || std::string_view(*entry).starts_with("LD_"))
      environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  const std::string program = built("test/plain_program");
  const char* const words[] = {program.c_str(), nullptr};

  const pid_t child = raw_fork();
  if (child == 0) {
    raw_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);
    if (raw_call(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) raw_exit(77);
    raw_exit(static_cast<int>(raw_call(SYS_execve, words[0], words, environment.data())));
  }
  std::string ending = ending_of(child);
  if (ending == "exit 77") skip("seccomp filters are not available");
  return ending;
}

void name_the_fatal_calls(const CallNumbers& calls) {
  const std::string ending = ending_under_filter(calls);
  if (ending == "exit 0") return;
  if (calls.size() == 1) return void(dprintf(STDERR_FILENO, "a filter on call %u: %s\n", calls[0], ending.c_str()));
  const auto middle = calls.begin() + static_cast<std::ptrdiff_t>(calls.size() / 2);
  name_the_fatal_calls({calls.begin(), middle});
  name_the_fatal_calls({middle, calls.end()});
}

// A program that survives a filter on all of these calls survives one on any of them.
void check_filter(const CallNumbers& calls) {
  if (ending_under_filter(calls) == "exit 0") return;
  name_the_fatal_calls(calls);
  fail_step("the program does not survive the filter");
}

// Statistics and a trace need calls on their files, so they are left out here.
WATCHED_SCENARIO(inherited_filter_may_kill_on_any_call_beyond_glibcs,
                 {"bare", "POLICY=huge_first", "POLICY=auto", "POLICY=normal_only", "POLICY=huge_only", "HOST_LIMIT=8G",
                  "POLICY=off"}) {
  CallNumbers others;
  for (unsigned call = 0; call < 512; ++call) {
    if (std::ranges::count(calls_of_glibc, call) == 0) others.push_back(call);
  }
  check_filter(others);
}

WATCHED_SCENARIO(inherited_filter_may_kill_on_threads_and_on_probing_memory, each_mode()) {
  check_filter({SYS_clone, SYS_clone3, SYS_mincore, SYS_msync, SYS_process_vm_readv, SYS_capset, SYS_setpriority,
                SYS_sched_getattr, SYS_sched_setattr, SYS_close_range, SYS_unshare, SYS_waitid, SYS_mbind,
                SYS_move_pages, SYS_get_mempolicy, SYS_userfaultfd});
}

// Such a module finds libc's own malloc before a preloaded one.
HELPER(share_blocks_with_a_deep_module) {
  start_watch();
  void* const module = dlopen(built("test/heap_module.so").c_str(), RTLD_NOW | RTLD_DEEPBIND);
  CHECK(module != nullptr);
  const auto its_malloc = reinterpret_cast<decltype(&malloc)>(dlsym(module, "module_malloc"));
  const auto its_realloc = reinterpret_cast<decltype(&realloc)>(dlsym(module, "module_realloc"));
  const auto its_free = reinterpret_cast<decltype(&free)>(dlsym(module, "module_free"));
  for (const std::size_t size : {100UL, 70 * KiB, 3 * MiB}) {
    free(realloc(its_malloc(size), 2 * size));
    its_free(its_realloc(malloc(size), 2 * size));
  }
}

WATCHED_SCENARIO(starts_where_writable_code_is_forbidden, each_mode() + "POLICY=off") {
  constexpr int set_mdwe = 65, refuse_exec_gain = 1;
  if (raw_call(SYS_prctl, set_mdwe, refuse_exec_gain) != 0) skip("this kernel has no PR_SET_MDWE");
  const Outcome outcome = run_helper("share_blocks_with_a_deep_module", own_settings());
  CHECK_EQ(outcome.err, "");
  CHECK_EQ(outcome.status, 0);
}

}  // namespace
}  // namespace test

// Each system call that the library makes fails in turn, from start-up to exit.
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include <fcntl.h>
#include "test/harness/kernel.hpp"
#include "test/harness/scenario.hpp"

using namespace test;

namespace {

bool can_fail(long call) {
  constexpr std::array never = {SYS_exit_group, SYS_getpid,         SYS_getppid,       SYS_gettid,
                                SYS_futex,      SYS_rt_sigprocmask, SYS_clock_gettime, SYS_sched_yield};
  return std::ranges::count(never, call) == 0;
}

enum class Fails { once, for_good };

struct Trial {
  int status = 0;
  long failed_call = -1;  // None, once `turn` is past the last call.
};

// Where ptrace has a system call's number, which is set apart on aarch64, its first argument and its result.
#ifdef __aarch64__
constexpr std::size_t number_word = 8, argument_word = 0, result_word = 0;
#else
constexpr std::size_t number_word = offsetof(user_regs_struct, orig_rax) / 8,
                      argument_word = offsetof(user_regs_struct, rdi) / 8,
                      result_word = offsetof(user_regs_struct, rax) / 8;
#endif

// Returns what it was.
long change_register(pid_t child, std::size_t word, std::optional<long> value) {
  std::array<long, sizeof(user_regs_struct) / 8> words{};
  iovec place{words.data(), sizeof words};
  ptrace(PTRACE_GETREGSET, child, long{NT_PRSTATUS}, &place);
  const long old = std::exchange(words.at(word), value.value_or(0));
  if (value) ptrace(PTRACE_SETREGSET, child, long{NT_PRSTATUS}, &place);
  return old;
}

void cancel_call(pid_t child) {
#ifdef __aarch64__
  int none = -1;
  iovec place{&none, sizeof none};
  ptrace(PTRACE_SETREGSET, child, long{NT_ARM_SYSTEM_CALL}, &place);
#else
  change_register(child, number_word, -1);
#endif
}

Trial run_with_failure(int turn, Fails how) {
  const pid_t child = fork();
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME) != 0) _exit(1);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    execl(built("test/careful_program").c_str(), "careful_program", nullptr);
    _exit(1);
  }
  Trial trial;
  waitpid(child, &trial.status, 0);
  if (!WIFSTOPPED(trial.status)) need("ptrace");
  CHECK(WIFSTOPPED(trial.status));
  ptrace(PTRACE_SETOPTIONS, child, 0L, long{PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL});
  bool is_ours = false, is_entry = false, is_failing = false;
  for (long signal = 0; ptrace(PTRACE_SYSCALL, child, 0L, signal) == 0 && waitpid(child, &trial.status, 0) == child &&
                        WIFSTOPPED(trial.status);) {
    if ((signal = WSTOPSIG(trial.status) == (SIGTRAP | 0x80) ? 0 : WSTOPSIG(trial.status)) != 0) continue;
    if (!(is_entry = !is_entry)) {
      if (is_failing) change_register(child, result_word, -ENOMEM);
      continue;
    }
    const long call = change_register(child, number_word, std::nullopt);
    // Our start-up begins by asking what standard error is, and the loader does not.
    is_ours =
        is_ours || (call == SYS_newfstatat && change_register(child, argument_word, std::nullopt) == STDERR_FILENO);
    is_failing = is_ours && can_fail(call) && (turn-- == 0 || (how == Fails::for_good && call == trial.failed_call));
    if (!is_failing) continue;
    trial.failed_call = call;
    cancel_call(child);
  }
  return trial;
}

void fail_each_call_in_turn() {
  std::set<long> seen;
  std::string faults;
  for (int turn = 0;; ++turn) {
    const auto note = [&](const Trial& trial, const char* how) {
      if (trial.status != 0)
        faults +=
            "call " + show(trial.failed_call) + how + show(turn) + " gave wait status " + show(trial.status) + '\n';
    };
    const Trial trial = run_with_failure(turn, Fails::once);
    note(trial, " at turn ");
    if (trial.failed_call < 0) break;
    if (seen.insert(trial.failed_call).second) note(run_with_failure(turn, Fails::for_good), " from turn ");
  }
  CHECK_EQ(faults, "");
  CHECK(seen.contains(SYS_mmap) && seen.contains(SYS_madvise) && seen.contains(SYS_munmap));
}

}  // namespace

SCENARIO(each_system_call_may_fail, {"", "POLICY=auto & SETTLE=lock & LIVE=1", "POLICY=huge_only & HOST_LIMIT=1G"}) {
  fail_each_call_in_turn();
}

SCENARIO(each_system_call_may_fail_with_tracing_and_a_plugin,
         {"TRACE=@ & TRACE_SAMPLE=0 & STATS=/dev/null & HOOKS=" + built("test/guard_bytes.so")}) {
  fail_each_call_in_turn();
}

SCENARIO(each_system_call_may_fail_on_hugetlb, {"system:hugetlb=16 & PAGES=hugetlb"}) {
  for (int turn = 0;; ++turn) {
    const Trial trial = run_with_failure(turn, Fails::once);
    CHECK_EQ(trial.status, 0);
    if (trial.failed_call < 0) break;
  }
}

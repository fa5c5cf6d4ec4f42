// The background thread of the auto policy, which a program must not notice.
#include <dlfcn.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <latch>
#include <thread>

#include "os/libc.hpp"
#include "test/harness/machine_code.hpp"
#include "test/harness/seccomp.hpp"
#include "test/host/background_naps.hpp"

using namespace test;

namespace {

void* start_the_background_thread() { return opaque(malloc(64 * MiB)); }

pid_t id_of_background_thread() {
  let_the_background_look();
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (read_file(task.path() / "comm") == "hugefirst\n") return std::stoi(task.path().filename());
  }
  return 0;
}

}  // namespace

SCENARIO(libc_does_not_know_of_the_background_thread, {"POLICY=auto"}) {
  need_thp();
  start_the_background_thread();
  CHECK_EQ(thread_count(), 2);
  CHECK(hf::libc::is_single_threaded());
}

SCENARIO(the_background_thread_has_no_capability_and_no_priority, {"POLICY=auto"}) {
  need_thp();
  const sched_param urgent{1};
  const bool is_real_time = sched_setscheduler(0, SCHED_FIFO, &urgent) == 0;
  start_the_background_thread();
  const sched_param ordinary{};
  CHECK(!is_real_time || sched_setscheduler(0, SCHED_OTHER, &ordinary) == 0);
  const pid_t helper = id_of_background_thread();
  CHECK_EQ(sched_getscheduler(helper), SCHED_OTHER);
  CHECK_HAS(read_file("/proc/self/task/" + show(helper) + "/status"), "CapPrm:\t0000000000000000");
  CHECK_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
  CHECK(background_sees_to_it([&] { return getpriority(PRIO_PROCESS, static_cast<id_t>(helper)) == 19; }));
}

SCENARIO(a_server_that_keeps_changing_its_user_starts_few_threads, {"POLICY=auto"}) {
  std::size_t threads = 0;
  for (int request = 0; request < 100; ++request) {
    CHECK_EQ(seteuid(geteuid()), 0);
    CHECK_EQ(thread_count(), 1);
    free(start_the_background_thread());
    threads += thread_count() - 1;
  }
  CHECK_LE(threads, 10);
}

SCENARIO(a_program_that_confines_itself_meets_no_new_call_of_ours, {"POLICY=auto"}) {
  start_the_background_thread();
  CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  CHECK_EQ(thread_count(), 1);
  for (const auto call : {SYS_clone, SYS_clone3, SYS_mincore, SYS_process_vm_readv}) fake_result(call, kills);
  for (const std::size_t size : {100 * KiB, 3 * MiB, 40 * MiB}) {
    std::vector<char*> blocks(80 * MiB / size);
    for (char*& block : blocks) block = touched(size);
    for (char* const block : blocks) free(block);
  }
  CHECK_LE(status_bytes("VmRSS"), (64 + 32) * MiB);
}

SCENARIO(huge_pages_come_back_after_a_fork, {"POLICY=auto"}) {
  need_thp();
  need("MADV_COLLAPSE");
  std::vector<char*> blocks;
  for (const std::size_t size : {2000 * KiB, 16 * MiB}) {
    for (std::size_t total = 0; total < 48 * MiB; total += size) blocks.push_back(touched(size));
  }
  const std::size_t huge_bytes = huge_bytes_of_process();
  const pid_t child = fork();
  if (child == 0) pause();
  for (char* const block : blocks) std::memset(opaque(block), 2, 2000 * KiB);
  CHECK_LE(huge_bytes_of_process() + 32 * MiB, huge_bytes);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  CHECK(background_sees_to_it([&] { return huge_bytes_of_process() + 4 * MiB >= huge_bytes; }));
}

SCENARIO(a_child_of_a_raw_fork_does_not_wait_for_the_background_thread, {"POLICY=auto"}) {
  for (std::size_t i = 0; i < 30; ++i) {
    void* const block = std::memset(opaque(malloc((200 + i) * MiB)), 1, (10 + i) * MiB);
    const long child = raw_fork();
    if (child == 0) alarm(10);
    free(opaque(block));
    if (child == 0) syscall(SYS_exit_group, 0);
    int status = -1;
    waitpid(static_cast<pid_t>(child), &status, 0);
    CHECK_EQ(status, 0);
  }
}

SCENARIO(large_thread_local_storage_is_freed_under_libcs_lock, {"POLICY=auto", "POLICY=huge_first"}) {
  void* const library = dlopen(built("test/thread_local_plugin.so").c_str(), RTLD_NOW);
  constexpr int count = 24;
  std::latch all_have_called(count);
  std::vector<std::jthread> threads;
  alarm(20);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&] {
      CHECK_EQ(reinterpret_cast<int (*)()>(dlsym(library, "count_calls"))(), 1);
      all_have_called.arrive_and_wait();
    });
  }
}

SCENARIO(the_background_thread_makes_way_for_a_drop_of_privilege, {"POLICY=auto", "bare"}) {
  if (getuid() != 0) skip("it needs root");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> capabilities{};
  CHECK_EQ(syscall(SYS_capget, &header, capabilities.data()), 0);
  prctl(PR_SET_KEEPCAPS, 1);
  start_the_background_thread();
  CHECK_EQ(setresuid(65534, 65534, 65534), 0);
  start_the_background_thread();
  CHECK_EQ(syscall(SYS_capset, &header, capabilities.data()), 0);
  CHECK_EQ(setresgid(65534, 65534, 65534), 0);
}

SCENARIO(the_background_thread_takes_no_signal_and_keeps_nothing_alive, {"POLICY=auto"}) {
  need_thp();
  start_the_background_thread();
  CHECK_EQ(thread_count(), 2);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGTERM);
  sigprocmask(SIG_BLOCK, &fatal, nullptr);
  kill(getpid(), SIGTERM);
  let_the_background_look();
  CHECK_EQ(sigwaitinfo(&fatal, nullptr), SIGTERM);
  CHECK_EQ(in_child([] {
             CHECK_EQ(thread_count(), 1);
             alarm(5);
             start_the_background_thread();
             CHECK_EQ(thread_count(), 2);
             syscall(SYS_exit, 0);
           }),
           0);
}

SCENARIO(the_background_thread_makes_way_for_unshare, {"POLICY=auto", "bare"}) {
  for (int i = 0; i < 50; ++i) {
    free(start_the_background_thread());
    // Like CLONE_NEWUSER, it needs a single thread. It needs no privilege.
    const int result = unshare(CLONE_THREAD);
    if (result != 0) need("unshare");
    CHECK_EQ(result, 0);
  }
}

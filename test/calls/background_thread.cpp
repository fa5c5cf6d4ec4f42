// A program with one thread cannot tell the library's background thread from no thread.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>

#include "test/calls/modes.hpp"

namespace test {
namespace {

// Memory that is not yet used gives the thread something to watch, and freed memory something to give back.
void employ_the_background_thread() {
  CHECK(by_libc.map(nullptr, 64 * MiB) != MAP_FAILED);
  free(touch(static_cast<char*>(malloc(4 * MiB)), MiB));
  touch(static_cast<char*>(malloc(16 * MiB)), page_size);
  usleep(3000);
}

std::vector<int> thread_ids() {
  std::vector<int> ids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task"))
    ids.push_back(std::stoi(entry.path().filename()));
  return ids;
}

// libpsx drops privileges in this way, and waits for ever for a thread that does neither.
WATCHED_SCENARIO(every_thread_answers_a_signal_or_ends, each_observer()) {
  static std::atomic<long> answered;
  // The first is libpsx's.
  for (const int number : {SIGSYS, SIGRTMIN + 1}) {
    employ_the_background_thread();
    signal(number, [](int) { answered = raw_call(SYS_gettid); });
    for (const int thread : thread_ids()) {
      answered = 0;
      raw_call(SYS_tgkill, getpid(), thread, number);
      begin_step("the wait for a thread's answer");
      while (answered != thread && raw_call(SYS_tgkill, getpid(), thread, 0) == 0) usleep(1000);
    }
  }
}

WATCHED_SCENARIO(blocked_signal_stays_pending_for_the_program, each_observer()) {
  employ_the_background_thread();
  sigset_t set{};
  sigaddset(&set, SIGTERM);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  kill(getpid(), SIGTERM);
  usleep(50'000);
  const timespec at_once{};
  CHECK_EQ(sigtimedwait(&set, nullptr, &at_once), SIGTERM);
}

WATCHED_SCENARIO(exit_by_syscall_gives_its_status, each_observer()) {
  CHECK_EQ(ending_of([] { employ_the_background_thread(), syscall(SYS_exit, 7); }), "exit 7");
}

WATCHED_SCENARIO(exit_by_assembler_gives_its_status, each_observer()) {
  CHECK_EQ(ending_of([] { employ_the_background_thread(), raw_call(SYS_exit, 7); }), "exit 7");
}

// The kernel allows these only to a process with one thread.
long enter_namespace(const std::string& kind, const Door& door) {
  if (kind == "user") return door.is_libc ? unshare(CLONE_NEWUSER) : syscall(SYS_unshare, CLONE_NEWUSER);
  const int own = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
  return door.is_libc ? setns(own, CLONE_NEWNS) : syscall(SYS_setns, own, CLONE_NEWNS);
}

HELPER(try_a_namespace) { CHECK_EQ(enter_namespace(arguments().at(0), by_libc), 0); }

void check_namespace(const std::string& kind) {
  if (run_helper("try_a_namespace", "bare", {kind}).status != 0) skip("this process may not enter a namespace");
  for (const Door& door : doors) {
    check_case(door.name, [&] {
      employ_the_background_thread();
      CHECK_EQ(enter_namespace(kind, door) == 0 ? 0 : errno, 0);
    });
  }
}

WATCHED_SCENARIO(only_thread_makes_a_user_namespace, each_observer()) { check_namespace("user"); }
WATCHED_SCENARIO(only_thread_enters_a_mount_namespace, each_observer()) { check_namespace("mount"); }

void check_pipe_closes(const std::function<void(int)>& close_in_a_table_of_its_own) {
  int ends[2];
  CHECK_EQ(pipe(ends), 0);
  employ_the_background_thread();
  close_in_a_table_of_its_own(ends[1]);
  pollfd reader{ends[0], POLLIN, 0};
  CHECK_EQ(poll(&reader, 1, 0), 1);
}

WATCHED_SCENARIO(close_range_that_unshares_closes_the_pipe, each_observer()) {
  constexpr int unshares = 2;
  if (raw_call(SYS_close_range, ~0U, ~0U, 0) != 0) skip("this kernel has no close_range");
  check_case("syscall()", [] { check_pipe_closes([](int end) { syscall(SYS_close_range, end, end, unshares); }); });
  check_case("assembler", [] { check_pipe_closes([](int end) { raw_call(SYS_close_range, end, end, unshares); }); });
}

WATCHED_SCENARIO(close_after_unsharing_the_files_closes_the_pipe, each_observer()) {
  check_pipe_closes([](int end) { raw_call(SYS_unshare, CLONE_FILES), close(end); });
}

// A program finds free addresses by mapping and unmapping them. Under glibc nothing takes them until it allocates.
WATCHED_SCENARIO(range_that_was_just_unmapped_stays_free, each_observer()) {
  constexpr std::size_t part = 10 * MiB + 64 * KiB, parts = 3;
  for (const Door& door : doors) {
    check_case(door.name, [&] {
      // These use up the gaps higher up, as a larger program's mappings do.
      for (int i = 0; i < 500; ++i) raw_call(SYS_mmap, 0, 16 * KiB, PROT_READ, anonymous, -1, 0);
      char* const place = door.map(nullptr, parts * part, PROT_NONE);
      CHECK_EQ(door.unmap(place, parts * part), 0);
      for (std::size_t at = 0; at < parts * part; at += part) {
        // Without MAP_FIXED the kernel takes the address only if it is free, so that a fault shows and does no harm.
        CHECK(raw_call(SYS_mmap, place + at, part, PROT_NONE, anonymous, -1, 0) == reinterpret_cast<long>(place + at));
        CHECK(door.map(place + at, part, read_write, anonymous | MAP_FIXED) == place + at);
        touch(place + at, MiB), usleep(2000);
      }
    });
  }
}

void check_no_thread_stays_root(const std::function<long()>& drop) {
  employ_the_background_thread();
  CHECK_EQ(drop(), 0);
  const auto is_root = [](int thread) {
    return contains(read_file("/proc/self/task/" + std::to_string(thread) + "/status"), "\nUid:\t0");
  };
  for (int waited_ms = 0; std::ranges::any_of(thread_ids(), is_root); waited_ms += 10) {
    if (waited_ms > 1500) fail_step("a thread is still root after 1.5 seconds");
    usleep(10'000);
  }
}

WATCHED_SCENARIO(no_thread_keeps_a_dropped_user_id,
                 {"bare", "POLICY=huge_first", "POLICY=auto", "POLICY=auto & STATS=/dev/null"}) {
  constexpr long nobody = 65534;
  const pid_t probe = raw_fork();
  if (probe == 0) raw_exit(getuid() != 0 || raw_call(SYS_setuid, nobody) != 0);
  if (ending_of(probe) != "exit 0") skip("it needs root");
  check_case("libc", [] { check_no_thread_stays_root([] { return setresuid(nobody, nobody, nobody); }); });
  check_case("syscall()", [] { check_no_thread_stays_root([] { return syscall(SYS_setuid, nobody); }); });
  check_case("assembler", [] { check_no_thread_stays_root([] { return raw_call(SYS_setuid, nobody); }); });
}

// Python 3.12 reads this just after fork, and warns if it is above 1.
WATCHED_SCENARIO(parent_has_one_thread_just_after_fork, each_observer()) {
  for (int round = 0; round < 5; ++round) {
    employ_the_background_thread();
    const pid_t child = fork();
    if (child == 0) raw_exit(0);
    // Python's fork handlers allocate first, and may take a new arena.
    free(opaque(malloc(600)));
    CHECK(by_libc.map(nullptr, MiB) != MAP_FAILED);
    const std::string status = read_file("/proc/self/stat");
    constexpr std::size_t num_threads_field = 20, first_field_after_name = 3;
    CHECK_EQ(split(status.substr(status.rfind(')') + 2), " ").at(num_threads_field - first_field_after_name), "1");
    CHECK_EQ(ending_of(child), "exit 0");
  }
}

WATCHED_SCENARIO(program_without_children_has_none_to_wait_for, each_observer()) {
  employ_the_background_thread();
  CHECK(waitpid(-1, nullptr, WNOHANG | __WALL) == -1 && errno == ECHILD);
}

}  // namespace
}  // namespace test

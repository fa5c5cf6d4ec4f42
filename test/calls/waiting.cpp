// No call waits for the loader, a file or another thread where glibc's would not. stopped_threads.cpp has the rest.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/socket.h>

#include <thread>

#include "test/calls/every_call.hpp"
#include "test/calls/modes.hpp"

namespace test {
namespace {

void pass_a_byte(int socket) { CHECK_EQ(write(socket, "", 1), 1); }

void await_a_byte(int socket) {
  char byte = 0;
  // A change of IDs interrupts every thread.
  CHECK_EQ(TEMP_FAILURE_RETRY(read(socket, &byte, 1)), 1);
}

// The holder passes a byte once it has its lock, and keeps the lock until it gets one back.
void while_held(const std::function<void(int socket)>& hold, const std::function<void()>& action) {
  int ends[2];
  CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  std::thread holder(hold, ends[1]);
  await_a_byte(ends[0]);
  action();
  pass_a_byte(ends[0]);
  holder.join();
}

void run_a_constructor(int socket) {
  setenv("WAITING_MODULE_SOCKET", std::to_string(socket).c_str(), 1);
  CHECK(dlopen(built("test/waiting_module.so").c_str(), RTLD_NOW) != nullptr);
}

void walk_the_libraries(int socket) {
  const auto visit = [](dl_phdr_info*, std::size_t, void* data) {
    pass_a_byte(*static_cast<int*>(data));
    await_a_byte(*static_cast<int*>(data));
    return 1;
  };
  dl_iterate_phdr(visit, &socket);
}

// Each call is here made for the first time, which is when an interposer would look up the function behind it.
WATCHED_SCENARIO(first_calls_pass_a_running_constructor, each_observer()) {
  while_held(run_a_constructor, [] {
    for (const Call& call : every_call()) {
      for (const Door& door : doors) {
        if (call.needs != Needs::loader) make_watched(call, door);
      }
    }
    begin_step("pthread_atfork");
    CHECK_EQ(pthread_atfork(nullptr, nullptr, nullptr), 0);
  });
}

WATCHED_SCENARIO(malloc_passes_a_running_constructor, each_mode()) { while_held(run_a_constructor, use_the_heaps); }

// In Python the walker may be waiting for the interpreter's lock, which the caller of dlsym holds.
WATCHED_SCENARIO(calls_pass_a_walk_of_the_libraries, each_observer()) {
  void* const module = dlopen(built("test/heap_module.so").c_str(), RTLD_NOW);
  while_held(walk_the_libraries, [&] {
    begin_step("dlsym in a library that is new");
    CHECK(module != nullptr && dlsym(module, "module_free") != nullptr && dlsym(module, "getpid") != nullptr);
    for (const Call& call : every_call()) {
      for (const Door& door : doors) make_watched(call, door);
    }
  });
}

WATCHED_SCENARIO(malloc_passes_a_walk_of_the_libraries, each_mode()) { while_held(walk_the_libraries, use_the_heaps); }

HELPER(grow_and_leave) {
  start_watch();
  for (int i = 0; i < 5; ++i) {
    begin_step("malloc");
    touch(static_cast<char*>(malloc(8 * MiB)), 8 * MiB);
    begin_step("mmap");
    touch(by_libc.map(nullptr, 2 * MiB), 2 * MiB);
  }
  // At exit the statistics may wait for their file.
  raw_exit(0);
}

// The tasks of a job array share one file of statistics.
WATCHED_SCENARIO(growing_passes_a_locked_file_of_statistics, {"bare", "POLICY=huge_first", "POLICY=auto"}) {
  const TemporaryFolder folder;
  const int file = open((folder / "statistics.json").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  struct flock whole {};
  whole.l_type = F_WRLCK;
  CHECK(fcntl(file, F_SETLK, &whole) == 0 && flock(file, LOCK_EX) == 0);
  alarm(0);
  const Outcome outcome =
      run_helper("grow_and_leave", own_settings() + " & STATS=" + folder / "statistics.json" +
                                       " & +SLURM_JOB_ID=11 & +SLURM_ARRAY_JOB_ID=10 & +SLURM_ARRAY_TASK_ID=1");
  CHECK_EQ(outcome.err, "");
  CHECK_EQ(outcome.status, 0);
}

// Fails if the action, run on a thread whose cancellation is pending, does not reach its end.
void check_is_no_cancellation_point(void (*action)()) {
  const auto body = [](void* function) -> void* {
    pthread_cancel(pthread_self());
    reinterpret_cast<void (*)()>(function)();
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  CHECK(pthread_create(&thread, nullptr, body, reinterpret_cast<void*>(action)) == 0);
  CHECK(pthread_join(thread, &result) == 0);
  if (result != nullptr) fail_step("is a cancellation point");
}

WATCHED_SCENARIO(calls_are_no_cancellation_points, each_mode()) {
  check_is_no_cancellation_point([] {
    begin_step("malloc");
    use_the_heaps();
    for (const Call& call : every_call()) {
      for (const Door& door : doors) make_watched(call, door);
    }
  });
}

WATCHED_SCENARIO(fork_is_no_cancellation_point, each_observer()) {
  static pid_t child;
  check_is_no_cancellation_point([] {
    child = fork();
    if (child == 0) _exit(42);
  });
  CHECK_EQ(ending_of(child), "exit 42");
}

}  // namespace
}  // namespace test

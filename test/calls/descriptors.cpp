// The library holds no descriptor that the program can notice, and writes into none that has become the program's.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "test/calls/every_call.hpp"
#include "test/calls/modes.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

// Enough for a draft of the statistics, and for a trace to fill some buffers.
void keep_the_library_busy() {
  use_the_heaps();
  for (int i = 0; i < 30'000; ++i) free(opaque(malloc(100)));
  CHECK(by_libc.map(nullptr, 64 * MiB) != MAP_FAILED);
}

std::string open_descriptors() {
  std::string numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    numbers += entry.path().filename().string() + " ";
  return numbers + "\n";
}

HELPER(list_descriptors) {
  start_watch();
  const auto list = [] { dprintf(STDOUT_FILENO, "%s", open_descriptors().c_str()); };
  list();
  keep_the_library_busy();
  list();
  CHECK_EQ(ending_of([&] { use_the_heaps(), list(); }), "exit 0");
}

WATCHED_SCENARIO(descriptors_are_as_without_the_preload, each_observer() + "STATS=1" + "LIVE=1") {
  const Outcome outcome = run_helper("list_descriptors", own_settings());
  CHECK_EQ(outcome.status, 0);
  CHECK_EQ(outcome.out, run_helper("list_descriptors", "bare").out);
  // Or this process would print a summary too.
  raw_exit(0);
}

void redirect_beside_malloc(std::chrono::milliseconds duration) {
  const int spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
  std::atomic<bool> is_done = false;
  std::atomic<int> rounds = 0;
  std::thread allocator([&] {
    for (; !is_done; ++rounds) {
      free(touch(static_cast<char*>(malloc((8 + rounds % 5 * 16) * MiB)), 1));
      for (int i = 0; i < 100; ++i) free(opaque(malloc(100)));
    }
  });
  // glibc reads a file or two when a thread first allocates.
  while (rounds < 2) usleep(100);
  for (const auto end = std::chrono::steady_clock::now() + duration; std::chrono::steady_clock::now() < end;) {
    close(0);
    CHECK_EQ(open("/dev/null", O_RDONLY), 0);
    close(0);
    CHECK_EQ(dup2(spare, 0), 0);
    for (int look = 0; look < 5; ++look) CHECK(fcntl(0, F_GETFD) >= 0);
  }
  is_done = true;
  allocator.join();
}

WATCHED_SCENARIO(malloc_never_takes_the_lowest_descriptor, each_observer()) { redirect_beside_malloc(60ms); }
WATCHED_SCENARIO(malloc_never_takes_the_lowest_descriptor_at_length, each_observer()) { redirect_beside_malloc(2s); }

// A daemon closes all that it inherited, and its own files then get those numbers.
HELPER(put_a_file_on_every_number) {
  const int data = open(arguments().at(0).c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  for (const std::string& number : split(open_descriptors(), " ")) {
    if (number != "\n" && std::stoi(number) > STDERR_FILENO) dup2(data, std::stoi(number));
  }
  keep_the_library_busy();
  CHECK_EQ(write(data, "results\n", 8), 8);
}

HELPER(put_a_file_on_descriptor_2) {
  close(STDERR_FILENO);
  const int data = open(arguments().at(0).c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (data != STDERR_FILENO) raw_exit(2);
  // Each of these may give the library something to say.
  free(opaque(malloc(256 * MiB)));
  const rlimit no_more{3, 3};
  setrlimit(RLIMIT_NOFILE, &no_more);
  keep_the_library_busy();
  if (write(data, "results\n", 8) != 8) raw_exit(3);
}

void check_file_holds_only_results(const std::string& helper, const std::string& more_settings) {
  const TemporaryFolder folder;
  const Outcome outcome = run_helper(helper, own_settings() + more_settings, {folder / "data"});
  CHECK_EQ(outcome.status, 0);
  CHECK_EQ(read_file(folder / "data"), "results\n");
}

WATCHED_SCENARIO(file_on_a_reused_number_gets_nothing_of_ours, each_observer()) {
  check_file_holds_only_results("put_a_file_on_every_number", "");
  check_file_holds_only_results("put_a_file_on_every_number", " & STATS=1");
}

WATCHED_SCENARIO(file_on_descriptor_2_gets_no_warning, each_observer()) {
  check_file_holds_only_results("put_a_file_on_descriptor_2", " & HOST_LIMIT=128M");
}

WATCHED_SCENARIO(file_on_descriptor_2_gets_no_summary, {"bare", "POLICY=huge_first", "POLICY=auto"}) {
  check_file_holds_only_results("put_a_file_on_descriptor_2", " & STATS=1");
}

HELPER(go_into_the_background) {
  use_the_heaps();
  CHECK(by_libc.map(nullptr, 64 * MiB) != MAP_FAILED);
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(nowhere, STDOUT_FILENO);
  dup2(nowhere, STDERR_FILENO);
  pause();
}

// A shell's $(...) and ssh return only when the last writer has let go of their pipe.
WATCHED_SCENARIO(background_job_lets_go_of_its_starters_pipe, each_observer() + "STATS=1") {
  int ends[2];
  CHECK_EQ(pipe2(ends, O_CLOEXEC), 0);
  const pid_t job = fork();
  if (job == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    raw_exit(execl("/proc/self/exe", "job", "--body", "go_into_the_background", nullptr));
  }
  close(ends[1]);
  pollfd reader{ends[0], POLLIN, 0};
  alarm(0);
  poll(&reader, 1, static_cast<int>(variable("CALLS_PATIENCE", 20)) * 1000);
  kill(job, SIGKILL);
  CHECK_EQ(ending_of(job), "signal 9");
  CHECK_EQ(reader.revents, POLLHUP);
  // Or this process would print a summary.
  raw_exit(0);
}

// As every program of coreutils does.
HELPER(close_standard_error_at_exit) {
  std::atexit([] { std::fclose(stderr); });
  use_the_heaps();
}

WATCHED_SCENARIO(summary_outlasts_a_handler_that_closes_standard_error,
                 {"POLICY=huge_first", "POLICY=auto", "TRACE=@"}) {
  const Outcome outcome = run_helper("close_standard_error_at_exit", own_settings() + " & STATS=1");
  CHECK_EQ(outcome.status, 0);
  CHECK_HAS(outcome.err, "hugefirst");
  CHECK_HAS(outcome.err, "peak");
}

}  // namespace
}  // namespace test

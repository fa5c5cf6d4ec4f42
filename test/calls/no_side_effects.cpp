// A call that fails, or that a child of vfork makes about itself, changes nothing in the library.
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

#include "test/calls/marks.hpp"
#include "test/calls/modes.hpp"
#include "test/harness/kernel.hpp"

namespace test {
namespace {

void confine_itself() {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
  unshare(CLONE_FS);
  // As a launcher does before exec. Only root's call succeeds.
  if (setuid(65534) != 0) syscall(SYS_setresuid, -1, geteuid(), -1);
}

[[gnu::noinline]] void confine_a_vfork_child() {
  const pid_t child = vfork();  // NOLINT(clang-analyzer-security.insecureAPI.vfork)
  if (child == 0) {
    confine_itself();
    _exit(0);
  }
  CHECK_EQ(ending_of(child), "exit 0");
}

void make_failing_calls() {
  for (const Door& door : doors) {
    const auto control = [&](int what, long first, long second) {
      return door.is_libc ? prctl(what, first, second, 0L, 0L) : syscall(SYS_prctl, what, first, second, 0L, 0L);
    };
    CHECK_EQ(control(PR_SET_NO_NEW_PRIVS, 2, 0), -1);
    // libseccomp probes for support in this way.
    CHECK_EQ(control(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 0), -1);
    CHECK_EQ(door.is_libc ? mlockall(-1) : syscall(SYS_mlockall, -1), -1);
    CHECK_EQ(door.is_libc ? unshare(-1) : syscall(SYS_unshare, -1), -1);
    CHECK_EQ(door.is_libc ? setuid(-1U) : syscall(SYS_setuid, -1), -1);
  }
  CHECK_EQ(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, nullptr), -1);
}

void disturb(const std::string& way) {
  if (way == "vfork") confine_a_vfork_child();
  if (way == "failures") make_failing_calls();
}

HELPER(grow_and_be_killed) {
  start_watch();
  disturb(arguments().at(0));
  for (int i = 0; i < 6; ++i) touch(static_cast<char*>(malloc(8 * MiB)), 8 * MiB), usleep(5000);
  // The draft may be written in the background.
  for (int round = 0; round < 300 && read_file(option("STATS")).empty(); ++round) usleep(4000);
  raise(SIGKILL);
}

void check_partial_record_is_left(const std::string& way) {
  const TemporaryFolder folder;
  const Outcome outcome = run_helper("grow_and_be_killed", own_settings() + " & STATS=" + folder / "draft.json", {way});
  CHECK_EQ(outcome.err, "");
  CHECK_EQ(outcome.status, -SIGKILL);
  CHECK_HAS(read_file(folder / "draft.json"), "unfinished");
}

WATCHED_SCENARIO(partial_records_go_on_after_a_confined_vfork_child, {"POLICY=huge_first", "POLICY=auto"}) {
  check_partial_record_is_left("vfork");
}
WATCHED_SCENARIO(partial_records_go_on_after_failed_calls, {"POLICY=huge_first", "POLICY=auto"}) {
  check_partial_record_is_left("failures");
}

// The background thread needs a turn on the CPU, so a busy machine may take several tries.
void check_dense_mapping_gets_huge_pages(const std::function<void(char*, std::size_t)>& disturb_mapping) {
  need_thp();
  constexpr std::size_t size = 64 * MiB;
  for (unsigned pause_us = 1000; pause_us < 30'000; pause_us *= 3) {
    begin_step("the scenario");
    char* const start = by_libc.map(nullptr, size);
    disturb_mapping(start, size);
    const std::size_t before = huge_bytes_of_process();
    for (std::size_t at = 0; at < size; at += MiB) std::memset(start + at, 1, MiB), usleep(pause_us);
    if (huge_bytes_of_process() >= before + size / 2) return;
    munmap(start, size);
  }
  fail_step("a dense mapping stays on normal pages");
}

WATCHED_SCENARIO(auto_goes_on_after_a_confined_vfork_child, {"POLICY=auto"}) {
  check_dense_mapping_gets_huge_pages([](char*, std::size_t) { confine_a_vfork_child(); });
}

WATCHED_SCENARIO(auto_goes_on_after_failed_calls, {"POLICY=auto"}) {
  check_dense_mapping_gets_huge_pages([](char* start, std::size_t size) {
    make_failing_calls();
    for (const Door& door : doors) {
      CHECK_EQ(door.unmap(start + 1, size - 1), -1);
      CHECK_EQ(door.protect(start + 1, size - 1, PROT_NONE), -1);
      CHECK_EQ(door.advise(start + 1, size - 1, MADV_NOHUGEPAGE), -1);
      CHECK(door.remap(start, size, 0, MREMAP_MAYMOVE) == MAP_FAILED);
      CHECK(door.map(start, size, PROT_READ, MAP_SHARED | MAP_FIXED, -1) == MAP_FAILED);
    }
  });
}

// The kernel works through a range in order, and keeps what it has done when it meets a part that it cannot do.
WATCHED_SCENARIO(call_that_fails_halfway_still_ends_at_free, each_heap()) {
  fix_glibc_threshold();
  for (const Door& door : doors) {
    for (const std::size_t size : {512 * KiB, 4 * MiB}) {
      char* const block = static_cast<char*>(malloc(size));
      char* const first = page_ceiling(block);
      // The hole is made and mended past the library, so that the failed call is all that it sees.
      CHECK_EQ(raw_call(SYS_munmap, first + page_size, page_size), 0);
      CHECK(door.protect(first, 3 * page_size, PROT_READ) == -1 && errno == ENOMEM);
      CHECK(raw_call(SYS_mmap, first + page_size, page_size, read_write, anonymous | MAP_FIXED, -1, 0) > 0);
      free(block);
      char* const next = static_cast<char*>(malloc(size));
      CHECK_EQ(marks_on(next, size), "");
      free(next);
    }
  }
}

}  // namespace
}  // namespace test

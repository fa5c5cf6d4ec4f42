// Where address space counts as much as resident memory.
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <cstring>
#include <latch>
#include <thread>
#include <utility>

#include "test/harness/kernel.hpp"
#include "test/harness/scenario.hpp"

using namespace test;

namespace {

void leave_room(int resource, std::size_t bytes) {
  const rlimit limit{status_bytes(resource == RLIMIT_AS ? "VmSize" : "VmData") + bytes, RLIM_INFINITY};
  CHECK_EQ(setrlimit(static_cast<__rlimit_resource>(resource), &limit), 0);
}

// Returns how many bytes it got before the first failure, and frees them.
std::size_t take_all(std::size_t size) {
  std::size_t total = 0;
  void* last = nullptr;
  for (; void* const block = malloc(size); total += size) *static_cast<void**>(block) = std::exchange(last, block);
  while (last != nullptr) free(std::exchange(last, *static_cast<void**>(last)));
  return total;
}

}  // namespace

SCENARIO(a_limit_holds_as_many_blocks_as_under_glibc, {"POLICY=auto", "bare"}) {
  constexpr std::size_t room = 400 * MiB;
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
    const auto fill_with_each_size = [&] {
      leave_room(resource, room);
      for (const std::size_t size : {1000UL, 17'000UL, 1'100'000UL, 2'200'000UL, 8'500'000UL, 34'000'000UL, 1000UL})
        CHECK_LE(room - room / 10 - 32 * MiB, take_all(size));
      // One cached block can keep all of glibc's heap.
      CHECK(!is_preloaded() ||
            mmap(nullptr, room - 100 * MiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    };
    CHECK_EQ(in_child(fill_with_each_size), 0);
  }
}

SCENARIO(a_block_grows_without_room_for_both_sizes, {"POLICY=auto", "POLICY=huge_first", "bare"}) {
  char* block = static_cast<char*>(malloc(200 * MiB));
  fill(block, 200 * MiB);
  // So that it cannot grow where it stands.
  for (std::size_t end = 200 * MiB; end <= 204 * MiB; end += MiB)
    opaque(mmap(block + end, page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  leave_room(RLIMIT_AS, 120 * MiB);
  block = static_cast<char*>(realloc(block, 300 * MiB));
  CHECK(block != nullptr && is_filled(block, 200 * MiB));
  block[300 * MiB - 1] = 1;
  free(block);
}

SCENARIO(an_untouched_block_can_outgrow_the_ram, {"POLICY=auto", "POLICY=huge_first", "bare"}) {
  if (read_file("/proc/sys/vm/overcommit_memory") == "2\n") skip("overcommit is off");
  struct sysinfo system {};
  sysinfo(&system);
  const std::size_t total = (system.totalram + system.totalswap) * system.mem_unit;
  char* block = touched(64 * MiB);
  for (std::size_t size = total / 4; size < total * 2; size += total / 4) {
    opaque(malloc(64 * MiB));
    block = static_cast<char*>(realloc(block, size));
    CHECK(block != nullptr && *block != 0);
  }
}

SCENARIO(threads_whose_first_call_finds_no_address_space_get_null,
         {"POLICY=auto", "POLICY=huge_first", "STATS=/dev/null", "bare"}) {
  std::latch is_limited(1), have_tried(12);
  std::vector<std::jthread> threads;
  for (std::size_t i = 0; i < 12; ++i) {
    threads.emplace_back([&, i] {
      is_limited.wait();
      for (int call = 0; call < 2000; ++call) free(opaque(malloc(i % 3 == 0 ? 100 : i % 3 == 1 ? 3000 : 70'000)));
      CHECK(opaque(malloc(GiB)) == nullptr);
      have_tried.arrive_and_wait();
    });
  }
  leave_room(RLIMIT_AS, 0);
  is_limited.count_down();
}

SCENARIO(the_small_heap_stays_small_with_strict_overcommit_or_no_proc, {"bare"}) {
  const TemporaryFolder folder;
  write_file(folder / "strict", "2\n");
  if (unshare(CLONE_NEWNS) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) skip("it needs a mount namespace");
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) skip("it cannot mount");
  const auto try_each_policy = [] {
    for (const char* const settings : {"POLICY=huge_first", "POLICY=auto"}) {
      const Outcome outcome = run_helper("takes_small_blocks", settings);
      CHECK_EQ(outcome.err + show(outcome.status), "0");
    }
  };
  CHECK_EQ(mount((folder / "strict").c_str(), "/proc/sys/vm/overcommit_memory", nullptr, MS_BIND, nullptr), 0);
  try_each_policy();
  CHECK_EQ(mount("none", "/proc/sys", "tmpfs", 0, nullptr), 0);
  try_each_policy();
}

HELPER(takes_small_blocks) {
  for (int i = 0; i < 20'000; ++i) touched(1000);
  CHECK_LE(status_bytes("VmData"), 64 * MiB);
  CHECK_LE(mapping_count(), 200);
}

SCENARIO(mlockall_locks_little_more_than_the_blocks, {"POLICY=auto"}) {
  need("mlock", 512 * MiB);
  CHECK_EQ(mlockall(MCL_CURRENT | MCL_FUTURE), 0);
  const std::size_t before = status_bytes("VmLck");
  std::size_t total = 0;
  for (const std::size_t size : {1'100'000UL, 8'500'000UL}) {
    for (const std::size_t end = total + 100 * MiB; total < end; total += size) CHECK(opaque(malloc(size)) != nullptr);
  }
  CHECK_LE(status_bytes("VmLck") - before, total + 8 * MiB);
}

// Systems that say no: strict overcommit, the out-of-memory killer, a limit on hugetlb pages, and an old kernel.
#include <sys/mman.h>

#include <csignal>
#include <cstring>

#include <thread>
#include "test/harness/cgroup.hpp"
#include "test/harness/features.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/seccomp.hpp"

using namespace test;

SCENARIO(scarce_commitment_fails_malloc_and_nothing_else,
         {"system:overcommit=2 & bare", "system:overcommit=2", "system:overcommit=2 & POLICY=auto"}) {
  const auto system_bytes = [](const std::string& name) {
    return std::stoul(split(read_file("/proc/meminfo"), name).at(1)) * KiB;
  };
  std::vector<void*> blocks;
  blocks.reserve(200'000);
  const std::size_t spare = system_bytes("CommitLimit:") - system_bytes("Committed_AS:");
  void* const ballast = mmap(nullptr, spare - 400 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(ballast != MAP_FAILED);
  for (const std::size_t size : {10 * MiB, 40 * KiB, 3000UL, 3 * MiB}) {
    while (void* const block = blocks.size() < 200'000 ? malloc(size) : nullptr) blocks.push_back(block);
    const std::size_t bytes = blocks.size() * size;
    for (; !blocks.empty(); blocks.pop_back()) free(blocks.back());
    CHECK_LE(200 * MiB, bytes);
  }
}

SCENARIO(scarce_memory_kills_only_what_glibc_would_lose_too, {"bare"}) {
  const Cgroup group;
  group.set("memory.max", "134217728");
  if (!read_file(group.path() + "/memory.swap.max").empty()) group.set("memory.swap.max", "0");
  for (const char* const settings : {"bare", "POLICY=huge_first", "POLICY=auto"}) {
    CHECK_EQ(run_helper("fills_in_a_cgroup", settings, {group.path(), "100"}).status, 0);
    CHECK_EQ(run_helper("fills_in_a_cgroup", settings, {group.path(), "160"}).status, -SIGKILL);
  }
}

HELPER(fills_in_a_cgroup) {
  write_file(arguments()[0] + "/cgroup.procs", std::to_string(getpid()));
  for (const std::size_t size : {4 * MiB, 200 * KiB, 2000UL, 20 * MiB}) {
    std::vector<char*> blocks(std::stoul(arguments()[1]) * MiB / size);
    for (char*& block : blocks) block = touched(size);
    for (char* const block : blocks) free(block);
  }
}

SCENARIO(scarce_hugetlb_pages_in_a_cgroup_fall_back, {"system:hugetlb=32 & PAGES=hugetlb"}) {
  const Cgroup group;
  group.set("hugetlb.2MB.max", "8388608");
  CHECK_EQ(in_child([&] {
             group.enter();
             CHECK_EQ(pages_around(touched(6 * MiB), 6 * MiB).hugetlb_bytes, 6 * MiB);
             CHECK_EQ(pages_around(touched(16 * MiB), 16 * MiB).hugetlb_bytes, 0);
           }),
           0);
}

SCENARIO(the_calls_that_linux_4_18_lacks_cost_only_their_features, {"bare"}) {
  need_thp();
  constexpr std::uint32_t first_later_call = 424, pagemap_scan = 0xc0606610;
  for (std::uint32_t call = first_later_call; call < 470; ++call) fake_result(call, ENOSYS);
  for (const std::uint32_t advice : {20U, 21U, 22U, 23U, 24U, 25U, 102U, 103U})
    fake_result(SYS_madvise, EINVAL, Argument{2, advice});
  fake_result(SYS_mremap, EINVAL, Argument{3, MREMAP_DONTUNMAP, MREMAP_DONTUNMAP});
  fake_result(SYS_ioctl, ENOTTY, Argument{1, pagemap_scan});
  const TemporaryFolder traces;
  for (const std::string& settings :
       {std::string(), std::string("POLICY=huge_only"), "POLICY=auto & TRACE=" + traces / ""}) {
    const Outcome outcome = run_helper("gets_huge_pages_the_old_way", settings);
    CHECK_EQ(outcome.err + show(outcome.status), "0");
  }
  const std::string advice = run({built("bin/hugefirst"), "doctor"}, "bare").out;
  for (const char* const release : {"Linux 5.7", "Linux 5.9", "Linux 5.14", "Linux 6.1", "Linux 6.7", "got 100% huge"})
    CHECK_HAS(advice, release);
}

HELPER(gets_huge_pages_the_old_way) {
  // The old kernel is made by a seccomp filter, under which we start a thread only once the program has.
  std::thread([] {}).join();
  char* sparse = static_cast<char*>(calloc(1, 6 * MiB));
  sparse[3 * MiB] = 7;
  touched(6 * MiB);
  CHECK_EQ((sparse = static_cast<char*>(realloc(sparse, 40 * MiB)))[3 * MiB], 7);
  for (int round = 0; round < 4; ++round) {
    char* const block = touched(40 * MiB);
    if (round == 3) CHECK_LE(20 * MiB, pages_around(block, 40 * MiB).huge_bytes);
    free(block);
  }
  CHECK_EQ(in_child(allocate_every_kind), 0);
}

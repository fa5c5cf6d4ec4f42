// Limits, sandboxes and short pools.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstring>
#include <thread>

#include "test/harness/api.hpp"
#include "test/harness/features.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/seccomp.hpp"

using namespace test;

namespace {

void work_on_every_size() {
  for (const std::size_t size : {100UL, 70 * KiB, 3 * MiB, 9 * MiB, 9 * MiB}) {
    char* block = static_cast<char*>(calloc(size, 1));
    CHECK(block != nullptr && is_zero(block, size));
    block = static_cast<char*>(realloc(std::memset(block, 7, size), 2 * size));
    CHECK(block != nullptr && block[0] == 7 && block[size - 1] == 7);
    free(block);
  }
}

// Tracing may have to stop, and says so.
void work_with_at_most_one_complaint(const std::function<void()>& confine) {
  const std::string said = standard_error_of([&] {
    CHECK_EQ(in_child([&] {
               confine();
               work_on_every_size();
             }),
             0);
  });
  CHECK_LE(split(said, "\n").size(), option("TRACE").empty() ? 0 : 1);
}

}  // namespace

SCENARIO(no_descriptor_file_or_thread_is_needed, each_feature()) {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_MEMLOCK, RLIMIT_SIGPENDING}) {
    work_with_at_most_one_complaint([&] {
      const rlimit none{0, 0};
      CHECK_EQ(setrlimit(resource, &none), 0);
      if (getuid() == 0) CHECK_EQ(setuid(65534), 0);
    });
  }
}

SCENARIO(proc_and_sys_may_be_missing, each_feature()) {
  if (getuid() != 0) skip("chroot needs root");
  const TemporaryFolder empty;
  work_with_at_most_one_complaint([&] { CHECK_EQ(chroot((empty / "").c_str()), 0); });
}

SCENARIO(a_sandbox_may_refuse_all_but_the_calls_of_glibcs_malloc, {"", "POLICY=auto & STATS=/dev/null", "TRACE=@"}) {
  work_with_at_most_one_complaint([] {
    for (const int call :
         {SYS_madvise, SYS_mincore, SYS_msync, SYS_process_vm_readv, SYS_openat, SYS_sysinfo, SYS_getrusage, SYS_ioctl,
          SYS_clone, SYS_clone3, SYS_sched_getaffinity, SYS_gettid, SYS_prctl}) {
      fake_result(static_cast<std::uint32_t>(call), ENOSYS);
    }
  });
}

SCENARIO(memory_runs_out_in_the_ordinary_way, each_feature()) {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    standard_error_of([&] {
      CHECK_EQ(
          in_child([&] {
            std::vector<void*> blocks;
            blocks.reserve(100'000);
            const rlimit limit{status_bytes(resource == RLIMIT_AS ? "VmSize" : "VmData") + 200 * MiB, RLIM_INFINITY};
            CHECK_EQ(setrlimit(resource, &limit), 0);
            for (const std::size_t size : {10 * MiB, 40 * KiB}) {
              while (void* const block = malloc(size)) blocks.push_back(block);
              // Blocks that a hook sees are aligned and have a shadow, which takes address space.
              const bool is_ordinary =
                  errno == ENOMEM && blocks.size() * size >= (option("HOOKS").empty() ? 100 : 30) * MiB;
              for (; !blocks.empty(); blocks.pop_back()) free(blocks.back());
              CHECK(is_ordinary);
            }
          }),
          0);
    });
  }
}

SCENARIO(more_large_blocks_than_a_process_may_have_mappings, {"POLICY=huge_first", "POLICY=auto"}) {
  if (read_file("/proc/sys/vm/overcommit_memory") == "2\n") skip("this system does not overcommit");
  std::vector<void*> blocks(70'000);
  for (void*& block : blocks) CHECK((block = malloc(MiB + 1)) != nullptr);
  CHECK_LE(mapping_count(), 1000);
  for (void* const block : blocks) free(block);
  CHECK_LE(mapping_count(), 1000);
}

SCENARIO(a_privileged_program_ignores_the_options, {"bare"}) {
  if (getuid() != 0) skip("changing the group needs root");
  const TemporaryFolder folder;
  const std::string settings = "bare & HOST_LIMIT=1G & HOOKS=nonsense & TRACE=" + folder / "t";
  CHECK_EQ(run({built("test/privileged")}, "bare & HOST_LIMIT=1G").out, "secure 0, limited 1");
  // As after a setgid bit.
  CHECK_EQ(setegid(65534), 0);
  const Outcome outcome = run({built("test/privileged")}, settings);
  CHECK_EQ(outcome.out + outcome.err, "secure 1, limited 0");
  CHECK(!std::filesystem::exists(folder / "t"));
}

SCENARIO(a_child_writes_hugetlb_memory_when_the_pool_is_empty,
         {"system:hugetlb=8 & PAGES=hugetlb,thp", "system:hugetlb=8 & PAGES=hugetlb,thp & POLICY=huge_only"}) {
  char *const small = touched(1000), *const block = touched(8 * MiB);
  CHECK_EQ(pages_around(block, 8 * MiB).hugetlb_bytes, 8 * MiB);
  while (mmap(nullptr, 2 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0) != MAP_FAILED)
    continue;
  fill(block, 8 * MiB);
  CHECK_EQ(in_child([&] {
             CHECK(is_filled(block, 8 * MiB) && small[999] == 1);
             small[999] = 2;
             fill(block, 8 * MiB, 2);
             CHECK(is_filled(realloc(block, 12 * MiB), 8 * MiB, 2));
           }),
           0);
  CHECK(is_filled(block, 8 * MiB) && small[999] == 1);
}

SCENARIO(kept_pages_fit_in_a_cgroup, {"bare"}) {
  if (std::getenv("ALLOW_SYSTEM_CHANGES") == nullptr) skip("it makes a cgroup (scripts/test --change-system, as root)");
  const std::string groups = read_file("/proc/self/cgroup");
  const bool is_old = contains(groups, ":memory:");
  const std::string own = split(split(groups, is_old ? ":memory:" : "0::").at(1), "\n").at(0);
  const std::string group =
      (is_old ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup") + own + "/hugefirst-test-" + std::to_string(getpid());
  if (mkdir(group.c_str(), 0755) != 0) skip("it cannot make a cgroup");
  const std::string limit = group + (is_old ? "/memory.limit_in_bytes" : "/memory.max");
  write_file(limit, "268435456");
  const bool is_limited = read_file(limit) == "268435456\n";
  std::string said;
  for (const char* const policy : {"POLICY=huge_first", "POLICY=auto"}) {
    const Outcome outcome = is_limited ? run_helper("fills_a_cgroup_twice", policy, {group}) : Outcome{};
    said += outcome.err + std::to_string(outcome.status);
  }
  rmdir(group.c_str());
  if (!is_limited) skip("its cgroup has no memory controller for children");
  CHECK_EQ(said, "00");
}

HELPER(fills_a_cgroup_twice) {
  write_file(arguments()[0] + "/cgroup.procs", std::to_string(getpid()));
  CHECK_EQ(limits().host_total_bytes, 256 * MiB);
  std::vector<char*> blocks(25);
  for (char*& block : blocks) block = touched(8 * MiB);
  for (char* const block : blocks) free(block);
  // Past our wrapper, which would make room for it.
  CHECK(syscall(SYS_mmap, 0L, 200 * MiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1L, 0L) != -1);
}

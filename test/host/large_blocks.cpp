// Large blocks grow by moving pages, and their pages are reused.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <random>

#include "os/libc.hpp"
#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/seccomp.hpp"

using namespace test;

SCENARIO(growth_moves_pages_and_copies_none,
         {"POLICY=huge_first", "POLICY=huge_only", "POLICY=normal_only", "POLICY=huge_first & no_thp",
          "POLICY=huge_first & RULES=size>1M policy=huge_first_p2p"}) {
  need_thp();
  // The first purge of the heap takes faults of its own.
  malloc_trim(0);
  char* block = nullptr;
  for (std::size_t old = 0, size = 2 * MiB; old < 512 * MiB; old = size, size = std::min(512 * MiB, size + size / 4)) {
    const long faults = page_faults();
    block = static_cast<char*>(realloc(block, size));
    // A copy would fault the whole block in. huge_only faults the new part.
    CHECK_LE(page_faults() - faults, 40 + (option("POLICY") == "huge_only" ? (size - old) / (2 * MiB) : 0));
    std::memset(block + old, 1, size - old);
  }
  CHECK_EQ(std::count(block, block + 512 * MiB, 1), 512 * MiB);
  CHECK_LE(status_bytes("VmHWM"), (512 + 16) * MiB);
  const bool is_huge = (describe(HUGEFIRST_HOST, block).flags & HUGEFIRST_BLOCK_HUGE) != 0;
  CHECK_EQ(pages_around(block, 512 * MiB).huge_bytes, is_huge ? 512 * MiB : 0);
}

SCENARIO(shrinking_gives_the_tail_back, {"", "POLICY=normal_only"}) {
  char* const block = touched(600 * MiB);
  CHECK(realloc(opaque(block), 3 * MiB) == block);
  CHECK_LE(status_bytes("VmRSS"), 32 * MiB);
}

SCENARIO(churn_reuses_pages_without_raising_the_peak, {"POLICY=huge_first", "POLICY=huge_only"}) {
  need_thp();
  std::mt19937_64 random(3);
  std::array<std::pair<char*, std::size_t>, 4> live{};
  std::size_t total = 0, peak = 0, turnover = 0;
  const long faults = page_faults();
  for (std::size_t step = 0; step < 200; ++step) {
    auto& [block, size] = live[step % live.size()];
    free(block);
    total -= size;
    size = 2 * MiB * (1 + random() % 16);
    block = touched(size);
    peak = std::max(peak, total += size);
    turnover += size;
  }
  CHECK_LE(page_faults() - faults, turnover / (2 * MiB) / 8);
  CHECK_LE(status_bytes("VmHWM"), peak + 12 * MiB);
  CHECK_LE(mapping_count(), 200);
  for (const auto& [block, size] : live) CHECK(pages_around(block, size).are_all_huge());
}

SCENARIO(freed_pages_are_kept_only_up_to_a_bound, {"POLICY=huge_first"}) {
  need_thp();
  const std::size_t bound = std::min(GiB, limits().host_total_bytes / 16);
  std::vector<char*> blocks(bound / (8 * MiB) + 20);
  for (char*& block : blocks) block = touched(8 * MiB);
  for (char* const block : blocks) free(block);
  CHECK_LE(status_bytes("VmRSS"), bound + 16 * MiB);
}

SCENARIO(the_kernel_may_take_kept_pages, {"POLICY=huge_first", "POLICY=normal_only"}) {
  need("MADV_PAGEOUT");
  char *const first = touched(64 * MiB), *const block = touched(32 * MiB);
  free(opaque(first));
  free(opaque(block));
  // Reclaim drops them without writing them anywhere.
  CHECK_EQ(madvise(opaque(block), 32 * MiB, MADV_PAGEOUT), 0);
  CHECK_LE(pages_around(block, 32 * MiB).resident_bytes, 2 * MiB);
  CHECK(is_zero(calloc(32, MiB), 32 * MiB));
}

SCENARIO(a_file_mapped_over_a_block_ends_with_it, {"POLICY=huge_first", "POLICY=auto", "bare"}) {
  const int file = memfd_create("data", 0);
  CHECK_EQ(ftruncate(file, 8 * MiB), 0);
  char* const block = static_cast<char*>(std::memset(valloc(40 * MiB), 1, 40 * MiB));
  CHECK(mmap(block, 8 * MiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == block);
  free(block);
  touched(40 * MiB);
  CHECK(is_zero(read_descriptor(file).data(), 8 * MiB));
}

SCENARIO(a_large_calloc_stays_untouched, {"", "POLICY=normal_only"}) {
  need("mmap", 5 * GiB);
  for (int round = 0; round < 2; ++round) {
    free(touched(100 * MiB));
    char* const block = static_cast<char*>(opaque(calloc(4, GiB)));
    CHECK(block != nullptr);
    block[GiB] = 1;
    CHECK_LE(status_bytes("VmRSS"), 14 * MiB + page_size / 8 * page_size);
    free(opaque(block));
  }
}

SCENARIO(blocks_in_pieces_still_grow, each_policy()) {
  std::array<char*, 8> blocks{};
  for (char*& block : blocks) block = touched(4 * MiB);
  for (std::size_t i = 0; i < blocks.size(); i += 2) free(blocks[i]);
  char* block = static_cast<char*>(valloc(15 * MiB));
  fill(block, 15 * MiB);
  // Splits a mapping in the middle of a huge page.
  CHECK_EQ(madvise(block + 5 * MiB, 8 * KiB, MADV_DONTDUMP), 0);
  for (const std::size_t size : {17 * MiB, 40 * MiB, 90 * MiB}) {
    block = static_cast<char*>(realloc(block, size));
    CHECK(is_filled(block, 15 * MiB));
    block[size - 1] = 1;
  }
  for (std::size_t i = 1; i < blocks.size(); i += 2) CHECK_EQ(std::count(blocks[i], blocks[i] + 4 * MiB, 1), 4 * MiB);
}

SCENARIO(growth_copies_where_mremap_is_refused, {""}) {
  char* block = static_cast<char*>(malloc(5 * MiB));
  fill(block, 5 * MiB);
  fake_result(SYS_mremap, ENOMEM);
  block = static_cast<char*>(realloc(block, 30 * MiB));
  CHECK(is_filled(block, 5 * MiB));
  std::memset(block, 1, 30 * MiB);
}

SCENARIO(a_freed_guard_page_does_not_come_back, {"POLICY=huge_first"}) {
  char* const stack = static_cast<char*>(valloc(4 * MiB));
  CHECK_EQ(mprotect(stack, page_size, PROT_NONE), 0);
  madvise(stack + MiB, page_size, 102);  // MADV_GUARD_INSTALL, where the kernel has it.
  const auto address = reinterpret_cast<std::uintptr_t>(stack);
  free(stack);
  CHECK_EQ(reinterpret_cast<std::uintptr_t>(touched(4 * MiB)), address);
}

SCENARIO(kept_pages_give_way_under_an_address_space_limit, {"", "POLICY=huge_only"}) {
  const rlimit limit{status_bytes("VmSize") + 300 * MiB, RLIM_INFINITY};
  CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  free(touched(200 * MiB));
  free(touched(250 * MiB));
  CHECK(opaque(malloc(400 * MiB)) == nullptr);
  free(touched(250 * MiB));
  for (int i = 0; i < 1500; ++i) CHECK(opaque(malloc(100 * KiB)) != nullptr);
}

SCENARIO(host_limit_bounds_what_the_kernel_holds,
         {"HOST_LIMIT=200M", "HOST_LIMIT=200M & POLICY=huge_only", "HOST_LIMIT=200M & POLICY=normal_only"}) {
  std::vector<void*> blocks;
  blocks.reserve(300'000);
  const std::size_t resting = limits().host_used_bytes;
  const std::string message = standard_error_of([&] {
    // What one size has freed has to be there for the next.
    for (const std::size_t size : {10 * MiB, 1000UL, 4 * MiB, 128 * KiB, 50 * MiB}) {
      while (void* const block = malloc(size)) blocks.push_back(std::memset(block, 1, size));
      CHECK_EQ(errno, ENOMEM);
      const std::size_t got = blocks.size() * size;
      for (; !blocks.empty(); blocks.pop_back()) free(blocks.back());
      CHECK_LE(150 * MiB, got);
    }
  });
  CHECK_LE(status_bytes("VmHWM"), 220 * MiB);
  CHECK_HAS(message, "hugefirst: HUGEFIRST_HOST_LIMIT refused 10 MiB: ");
  CHECK_HAS(message, " of 200 MiB are in use\n");
  CHECK_EQ(split(message, "\n").size(), 1);
  malloc_trim(0);
  CHECK_LE(limits().host_used_bytes, resting + 4 * MiB);
}

SCENARIO(host_limit_can_be_a_share, {"HOST_LIMIT=12.5%"}) {
  CHECK_EQ(limits().host_limit_bytes, limits().host_total_bytes / 8);
  CHECK_LE(limits().host_total_bytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

SCENARIO(advice_and_locks_end_with_their_block, {"", "POLICY=normal_only", "bare"}) {
  for (const int advice : {MADV_DONTFORK, MADV_WIPEONFORK}) {
    void* const advised = valloc(64 * MiB);
    CHECK_EQ(madvise(advised, 64 * MiB, advice), 0);
    CHECK_EQ(mlock(advised, 16 * KiB), 0);
    if (advice == MADV_WIPEONFORK) munlock(advised, 16 * KiB);
    free(advised);
    char* const next = touched(64 * MiB);
    CHECK_EQ(status_bytes("VmLck"), 0);
    CHECK_EQ(in_child([&] { CHECK_EQ(next[5 * MiB], 1); }), 0);
    free(next);
  }
}

SCENARIO(growth_in_small_steps_seldom_copies,
         each_policy() + "THRESHOLD=64K" + "THRESHOLD=64K & no_thp" + "RULES=size>=4K policy=huge_only" +
             "HOOKS=fail size>=1K nth=999999999" + ("HOOKS=" + built("test/watcher.so")) +
             ("HOOKS=" + built("test/sdk_form.so"))) {
  char* block = nullptr;
  std::size_t moved_bytes = 0;
  for (std::size_t size = 16 * KiB; size < 8 * MiB; size += 50) {
    const auto before = reinterpret_cast<std::uintptr_t>(block);
    block = static_cast<char*>(realloc(block, size));
    if (reinterpret_cast<std::uintptr_t>(block) != before) moved_bytes += size;
    CHECK(before == 0 || block[size - 51] == 'x');
    block[size - 1] = 'x';
  }
  CHECK_LE(moved_bytes, option("POLICY") == "off" ? GiB : 12 * (8 * MiB));
}

// What each policy gives on the host, by the kernel's word.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/seccomp.hpp"

using namespace test;

namespace {

void* filled(std::size_t size) {
  void* const block = opaque(malloc(size));
  CHECK(block != nullptr);
  return opaque(std::memset(block, 1, size));
}

Pages pages_of_filled(std::size_t size) {
  void* const block = filled(size);
  const Pages pages = pages_around(block, size);
  free(block);
  return pages;
}

void check_out_of_memory(std::size_t size) {
  errno = 0;
  CHECK(opaque(malloc(size)) == nullptr);
  CHECK_EQ(errno, ENOMEM);
}

constexpr int advice_collapse = 25;

}  // namespace

SCENARIO(huge_first_splits_at_one_mebibyte,
         {"POLICY=huge_first", "POLICY=huge_first_p2p", "POLICY=low_band_width",
          "POLICY=MX_MEM_MALLOC_HUGE_FIRST|0x1000", "POLICY=huge_first & HOST_LIMIT=2G",
          "POLICY=normal_only & HOST_POLICY=0", "POLICY=huge_first & STATS=/dev/null",
          "system:hugetlb=0 & PAGES=hugetlb,thp", "POLICY=huge_first & system:thp=always"}) {
  need_thp();
  for (int round = 0; round < 2; ++round) {
    for (const std::size_t size : {100UL, 64 * KiB, MiB}) CHECK_EQ(pages_of_filled(size).huge_bytes, 0);
    for (const std::size_t size : {MiB + 1, 3 * MiB, 300'000'000UL, 7 * MiB})
      CHECK(pages_of_filled(size).are_all_huge());
  }
  CHECK_EQ(statistics(HUGEFIRST_HOST).huge_allocations, 8);
  CHECK_EQ(statistics(HUGEFIRST_HOST).fallbacks, 0);
}

SCENARIO(huge_only_is_huge_at_every_size_before_any_touch,
         {"POLICY=huge_only", "POLICY=huge_only_p2p|high_band_width", "RULES=policy=huge_only",
          "system:hugetlb=200 & POLICY=huge_only & PAGES=hugetlb"}) {
  need_thp();
  const auto check = [] {
    for (const std::size_t size : {1UL, 100UL, 5000UL, MiB, MiB + 1, 3 * MiB, 300'000'000UL}) {
      void* const block = malloc(size);
      const Pages pages = pages_around(block, size);
      CHECK(pages.are_all_huge());
      CHECK_EQ(pages.hugetlb_bytes, option("PAGES") == "hugetlb" ? pages.span_bytes : 0);
      free(block);
    }
  };
  check();
  malloc_trim(0);
  std::thread(check).join();
  check();
}

SCENARIO(huge_only_small_blocks_share_pages, {"POLICY=huge_only"}) {
  need_thp();
  const std::size_t before = status_bytes("VmRSS");
  for (int i = 0; i < 100'000; ++i) filled(100);
  CHECK_LE(status_bytes("VmRSS"), before + 16 * MiB);
}

SCENARIO(normal_only_is_never_huge,
         {"POLICY=normal_only", "POLICY=normal_only_p2p", "system:thp=always & POLICY=normal_only"}) {
  for (const std::size_t size : {100UL, MiB, MiB + 1, 64 * MiB}) {
    void* const block = filled(size);
    // Refused where the memory is marked MADV_NOHUGEPAGE, which is what holds under the system mode `always`.
    CHECK(refuses_to_collapse(block));
    CHECK_EQ(pages_around(block, size).huge_bytes, 0);
  }
}

SCENARIO(off_leaves_the_host_to_glibc, {"POLICY=off", "HOST_POLICY=OFF & STATS=/dev/null"}) {
  // glibc puts small blocks below the program break, and a header in front of a large one.
  CHECK(filled(100) < sbrk(0));
  CHECK_EQ(reinterpret_cast<std::uintptr_t>(filled(40 * MiB)) % page_size, 16);
}

SCENARIO(the_threshold_moves_the_split, {"POLICY=huge_first & THRESHOLD=64K", "POLICY=huge_first & THRESHOLD=8 MiB",
                                         "THRESHOLD=64K & POLICY=huge_first_p2p"}) {
  need_thp();
  const std::size_t threshold = option("THRESHOLD") == "64K" ? 64 * KiB : 8 * MiB;
  for (int round = 0; round < 3; ++round) {
    CHECK(pages_of_filled(threshold + 1).are_all_huge());
    CHECK_EQ(pages_of_filled(threshold).huge_bytes, 0);
  }
  void* block = realloc(filled(threshold), threshold + 1);
  CHECK(pages_around(std::memset(block, 1, threshold + 1), threshold + 1).are_all_huge());
  block = realloc(block, threshold);
  CHECK_EQ(pages_around(block, threshold).huge_bytes, 0);
}

SCENARIO(p2p_blocks_share_no_page, {"POLICY=huge_first_p2p", "POLICY=huge_only_p2p", "POLICY=normal_only_p2p"}) {
  for (const std::size_t size : {page_size, page_size + 1, page_size + 904, 2 * page_size + 1808, 100'001UL, MiB + 1}) {
    for (void* const block : {malloc(size), calloc(size, 1), realloc(filled(100), size), aligned_alloc(64, size)}) {
      CHECK(is_aligned(block, page_size));
      CHECK_LE((size + page_size - 1) / page_size * page_size, malloc_usable_size(block));
    }
  }
}

SCENARIO(huge_first_falls_back_and_counts_it,
         {"POLICY=huge_first & no_thp", "system:hugetlb=0 & PAGES=hugetlb", "POLICY=huge_first & system:thp=never"}) {
  for (int i = 0; i < 3; ++i) CHECK_EQ(pages_of_filled(5 * MiB).huge_bytes, 0);
  CHECK_EQ(describe(HUGEFIRST_HOST, filled(5 * MiB)).flags, HUGEFIRST_BLOCK_FELL_BACK);
  const hugefirst_statistics counts = statistics(HUGEFIRST_HOST);
  CHECK(counts.fallbacks == 4 && counts.huge_requests == 4 && counts.huge_allocations == 0 && counts.failures == 0);
}

SCENARIO(huge_only_fails_when_thp_is_taken_away, {"POLICY=huge_only", "POLICY=huge_only & STATS=/dev/null"}) {
  need_thp();
  free(filled(4 * MiB));
  const std::size_t address_space = status_bytes("VmSize");
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  check_out_of_memory(4 * MiB);
  // Small blocks go on until the pages that were proved earlier are full.
  std::vector<void*> blocks(100);
  std::size_t count = 0;
  while (count < blocks.size() && (blocks[count] = malloc(200 * KiB)) != nullptr) ++count;
  for (int i = 0; i < 1000; ++i) check_out_of_memory(200 * KiB);
  prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
  CHECK_LE(count, 20);
  CHECK_LE(status_bytes("VmSize"), address_space + 4 * MiB);
  CHECK(pages_of_filled(200 * KiB).are_all_huge());
  CHECK_EQ(statistics(HUGEFIRST_HOST).failures, 1002);
}

SCENARIO(huge_only_fails_with_no_source, {"no_thp & RULES=size>=500K policy=huge_only",
                                          "system:hugetlb=0 & PAGES=hugetlb & RULES=size>=500K policy=huge_only"}) {
  for (const std::size_t size : {500 * KiB, 5 * MiB}) check_out_of_memory(size);
  CHECK_EQ(statistics(HUGEFIRST_HOST).failures, 2);
}

// Every check short of asking for the backing passes here: the advice is accepted, and then comes to nothing.
SCENARIO(a_successful_madvise_proves_nothing,
         {"POLICY=huge_first & RULES=size=6M policy=huge_only & STATS=/dev/null"}) {
  need_thp();
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  fake_result(SYS_prctl, 0);
  check_out_of_memory(6 * MiB);
  CHECK_EQ(pages_of_filled(4 * MiB).huge_bytes, 0);
  if (!machine_lacks("PAGEMAP_SCAN")) CHECK_EQ(statistics(HUGEFIRST_HOST).fallbacks, 1);
}

SCENARIO(huge_only_is_proved_on_kernels_without_collapse, {"POLICY=huge_only"}) {
  need_thp();
  fake_result(SYS_madvise, EINVAL, Argument{2, advice_collapse});
  CHECK(pages_around(malloc(10 * MiB), 10 * MiB).are_all_huge());
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  fake_result(SYS_prctl, 0);
  check_out_of_memory(10 * MiB);
}

SCENARIO(hugetlb_is_used_until_the_pool_is_empty,
         {"system:hugetlb=8 & PAGES=hugetlb", "system:hugetlb=8 & PAGES=hugetlb,thp",
          "system:hugetlb=8 & PAGES=thp,hugetlb & no_thp"}) {
  void* first = malloc(3 * MiB);
  fill(first, 3 * MiB);
  first = realloc(first, 9 * MiB);
  CHECK(is_filled(first, 3 * MiB));
  CHECK_EQ(pages_around(first, 9 * MiB).hugetlb_bytes, 10 * MiB);
  const Pages second = pages_of_filled(10 * MiB);
  CHECK_EQ(second.hugetlb_bytes, 0);
  const bool has_more = option("PAGES") == "hugetlb,thp";
  CHECK_EQ(second.are_all_huge(), has_more && page_size == 4 * KiB);
  CHECK_EQ(statistics(HUGEFIRST_HOST).fallbacks, has_more ? 0 : 1);
  free(first);
  CHECK_EQ(pages_of_filled(16 * MiB).hugetlb_bytes, 16 * MiB);
}

SCENARIO(blocks_are_huge_after_mlockall, {"POLICY=huge_first"}) {
  need_thp();
  const rlimit no_limit{RLIM_INFINITY, RLIM_INFINITY};
  setrlimit(RLIMIT_MEMLOCK, &no_limit);
  need("mlock", 128 * MiB);
  CHECK_EQ(mlockall(MCL_FUTURE), 0);
  CHECK(pages_around(malloc(6 * MiB), 6 * MiB).are_all_huge());
}

// Pages of 1 GiB, and kernels whose normal and transparent pages are larger than x86-64's.
#include <malloc.h>

#include <cstring>
#include <utility>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

std::size_t free_gigantic_pages() {
  return std::stoul(read_file("/sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages"));
}

// An emulator is slow to write every byte.
char* touch_pages(void* block, std::size_t size, std::size_t step = page_size) {
  CHECK(block != nullptr);
  for (std::size_t at = 0; at < size; at += step) static_cast<volatile char*>(block)[at] = 1;
  return static_cast<char*>(block);
}

std::size_t largest_thp_bytes() {
  const std::size_t bytes = std::stoul("0" + read_file("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size"));
  if (bytes <= 2 * MiB) skip("it needs normal pages of 16 or 64 KiB (scripts/guests)");
  return bytes;
}

}  // namespace

SCENARIO(sizes_whole_gibibytes_get_such_pages,
         {"system:1g=1 & PAGES=1G,thp", "system:1g=1 & system:2m=madvise & PAGES=1G,thp & POLICY=huge_only"}) {
  free(touched(64 * MiB));
  CHECK_EQ(free_gigantic_pages(), 1);
  constexpr std::size_t size = GiB + 64 * MiB;
  char* const block = touch_pages(malloc(size), size, MiB);
  const Pages pages = pages_around(block, size);
  CHECK(free_gigantic_pages() == 0 && pages.hugetlb_bytes == GiB && (page_size != 4 * KiB || pages.are_all_huge()));
  CHECK_EQ(realloc(block, size - 100), block);

  // The pool is empty now, for another block and for a child.
  void* const other = malloc(GiB);
  CHECK_EQ(pages_around(touch_pages(other, 64 * MiB), GiB).hugetlb_bytes, 0);
  free(other);
  CHECK_EQ(in_child([&] { CHECK(std::exchange(opaque(block)[MiB], 2) == 1 && block[GiB] == 1); }), 0);
  CHECK_EQ(block[MiB], 1);

  char* const shrunk = static_cast<char*>(realloc(block, 8 * MiB));
  CHECK(shrunk[7 * MiB] == 1 && free_gigantic_pages() == 1);
}

SCENARIO(sizes_an_empty_pool_of_gibibytes_falls_back, {"system:1g=0 & PAGES=1G"}) {
  free(touch_pages(malloc(GiB), 4 * MiB));
  CHECK_EQ(statistics(HUGEFIRST_HOST).fallbacks, 1);
  CHECK_HAS(run({built("bin/hugefirst"), "doctor"}, "bare").out, "hugepages-1048576kB/nr_hugepages");
}

SCENARIO(sizes_auto_does_not_swell,
         {"system:2m=never & POLICY=auto", "system:2m=never & system:thp=always & POLICY=auto",
          "system:2m=madvise & POLICY=auto"}) {
  const std::size_t largest = largest_thp_bytes(), before = status_bytes("VmRSS");
  for (int i = 0; i < 4; ++i) touch_pages(malloc(2 * largest), 2 * largest, largest / 4);
  for (int i = 0; i < 4; ++i) touch_pages(malloc(2 * largest), 8 * MiB);
  for (int i = 0; i < 2000; ++i) touched(8000);
  for (int i = 0; i < 100'000; ++i) touched(160);
  usleep(100'000);
  CHECK_LE(status_bytes("VmRSS") - before, (32 + 16 + 16 + 12) * MiB);
}

SCENARIO(sizes_only_blocks_that_fill_a_large_page_get_one,
         {"system:2m=never & POLICY=huge_first", "system:2m=never & RULES=size>20M policy=huge_only"}) {
  const std::size_t largest = largest_thp_bytes(), size = largest + 6 * MiB;
  for (int i = 0; i < 8; ++i) CHECK_EQ(pages_around(touched(8 * MiB), 8 * MiB).huge_bytes, 0);
  for (int round = 0; round < 3; ++round) {
    char* const block = static_cast<char*>(opaque(std::memset(malloc(size), 1, size)));
    const Pages pages = pages_around(block, malloc_usable_size(block));
    if (!option("RULES").empty()) CHECK(pages.are_all_huge());
    if (option("RULES").empty()) CHECK_EQ(pages.huge_bytes, largest);
    free(block);
  }
}

// A wrong guess costs a whole page, for which a small process has no room under the bound on its peak.
SCENARIO(sizes_auto_gives_large_pages_once_the_process_is_large, {"system:2m=never & POLICY=auto"}) {
  const std::size_t largest = largest_thp_bytes(), size = 4 * largest;
  if (largest > 32 * MiB) skip("it would take too much memory with pages of this size");
  std::size_t huge_bytes = 0;
  for (int i = 0; i < 12; ++i) huge_bytes = pages_around(touched(size), size).huge_bytes;
  CHECK_LE(largest, huge_bytes);
}

SCENARIO(sizes_2_mib_pages_are_used_where_the_kernel_offers_them,
         {"system:2m=madvise", "system:2m=madvise & POLICY=huge_only", "system:2m=madvise & POLICY=auto"}) {
  largest_thp_bytes();
  // These pages show only in a count for the whole system.
  const auto made = [] {
    return std::stoul(read_file("/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/stats/anon_fault_alloc"));
  };
  const std::size_t before = made();
  for (int i = 0; i < 8; ++i) touched(12 * MiB);
  CHECK_LE(before + 8 * 6 / 2, made());
  CHECK_HAS(run({built("bin/hugefirst"), "doctor"}, "bare").out, "got 100% huge pages");
}

// jemalloc's pages are 4 KiB whatever the kernel's are.
SCENARIO(sizes_giving_back_part_of_a_page_spares_the_rest, {"", "HOST_LIMIT=1G"}) {
  std::vector<char*> blocks(4000);
  const auto size_of = [](std::size_t i) { return 3000 + i / 100 % 3 * 500; };
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = touched(size_of(i));
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i / 37 % 2 == 0) free(std::exchange(blocks[i], nullptr));
  }
  malloc_trim(0);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i] == nullptr) CHECK(is_zero(calloc(1, size_of(i)), size_of(i)));
    if (blocks[i] != nullptr) CHECK_EQ(std::count(blocks[i], blocks[i] + size_of(i), 1), size_of(i));
  }
}

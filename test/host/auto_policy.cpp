// The auto policy: huge pages where memory is used densely, and the memory of plain glibc everywhere.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/seccomp.hpp"
#include "test/host/background_naps.hpp"

using namespace test;

namespace {

const Settings under_auto = {"POLICY=auto", "system:thp=always & POLICY=auto"};

// Where auto is not the process's policy, every block above 1 MiB is a mapping of its own.
const std::string for_mappings = "POLICY=huge_first & RULES=size>1M policy=auto";

void fill_at_leisure(char* start, std::size_t size, char value = 1) {
  for (std::size_t done = 0; done < size; done += MiB) {
    std::memset(start + done, value, std::min(MiB, size - done));
    let_the_background_look();
  }
}

// Two call sites, as far up as a site reaches.
template <int site, int depth = 4>
[[gnu::noipa]] char* from_site(std::size_t size) {
  if constexpr (depth == 0) {
    return static_cast<char*>(opaque(malloc(size)));
  } else {
    return opaque(from_site<site, depth - 1>(size));
  }
}

void touch_sparsely(char* block, std::size_t size) {
  for (std::size_t at = 0; at < size; at += 2 * MiB) opaque(block)[at] = 1;
}

}  // namespace

SCENARIO(auto_turns_huge_as_a_block_fills, under_auto + for_mappings) {
  need_thp();
  char* const block = from_site<1>(128 * MiB);
  fill_at_leisure(block, 128 * MiB);
  CHECK_LE(120 * MiB, pages_around(block, 128 * MiB).huge_bytes);
  CHECK_EQ(std::count(block, block + 128 * MiB, 1), 128 * MiB);
}

SCENARIO(auto_follows_a_writer_of_zeros, {"POLICY=auto"}) {
  need_thp();
  char* const block = from_site<1>(128 * MiB);
  fill_at_leisure(block, 128 * MiB, 0);
  CHECK_LE(96 * MiB, pages_around(block, 128 * MiB).huge_bytes);
  const std::size_t before = huge_bytes_of_process();
  for (int i = 0; i < 40; ++i) opaque(std::memset(from_site<2>(4 * MiB), 0, 4 * MiB));
  CHECK_LE(80 * MiB, huge_bytes_of_process() - before);
}

SCENARIO(auto_follows_a_fill_from_the_end, {"POLICY=auto"}) {
  need_thp();
  char* const block = from_site<1>(GiB);
  for (std::size_t done = MiB; done <= 64 * MiB; done += MiB) {
    std::memset(block + GiB - done, 1, MiB);
    let_the_background_look();
  }
  CHECK_LE(52 * MiB, pages_around(block, GiB).huge_bytes);
  CHECK_EQ(std::count(block + GiB - 65 * MiB, block + GiB, 1), 64 * MiB);
  touch_sparsely(block, GiB);
  CHECK_LE(status_bytes("VmHWM"), (64 + 32 + 12) * MiB);
}

SCENARIO(auto_starts_blocks_on_different_cache_lines,
         {"POLICY=auto", "POLICY=auto & STATS=/dev/null", "POLICY=auto & no_thp"}) {
  for (const std::size_t size : {3 * MiB, 16 * MiB}) {
    std::set<std::uintptr_t> offsets;
    for (int i = 0; i < 16; ++i) offsets.insert(reinterpret_cast<std::uintptr_t>(from_site<1>(size)) % 4096);
    CHECK_EQ(offsets.size(), 16);
  }
  CHECK_EQ(pages_around(allocate(HUGEFIRST_HOST, 16 * MiB, HUGEFIRST_AUTO), 16 * MiB).span_bytes, 16 * MiB);

  std::mt19937 random(1);
  for (unsigned round = 0; round < 60; ++round) {
    const std::size_t alignment = std::size_t{16} << round % 10;
    // Around the ends of granules, where an offset matters.
    const auto next_size = [&] {
      return (1 + random() % 5) * 2 * MiB - 4096 + random() % 3 * 4096 - random() % 2 * 64;
    };
    char* block = static_cast<char*>(memalign(alignment, next_size()));
    CHECK_EQ(reinterpret_cast<std::uintptr_t>(block) % alignment, 0);
    const std::size_t usable = malloc_usable_size(block), size = next_size();
    fill(block, usable, round);
    block = static_cast<char*>(realloc(block, size));
    CHECK(is_filled(block, std::min(usable, size), round));
    CHECK_LE(size, describe(HUGEFIRST_HOST, block).size);
    std::memset(block, 1, malloc_usable_size(block));
    CHECK_EQ(hugefirst_free(HUGEFIRST_HOST, block + 64), HUGEFIRST_ERROR_UNKNOWN_BLOCK);
    free(opaque(block));
    CHECK_EQ(hugefirst_free(HUGEFIRST_HOST, block), HUGEFIRST_ERROR_UNKNOWN_BLOCK);
    block = static_cast<char*>(calloc(size, 1));
    CHECK(is_zero(block, size));
    free(std::memset(block, 1, size));
  }
}

SCENARIO(a_block_takes_no_more_of_the_limit_for_its_offset, {"POLICY=auto & HOST_LIMIT=168M"}) {
  for (int i = 0; i < 20; ++i) CHECK(realloc(from_site<1>(3 * MiB), 8 * MiB) != nullptr);
}

SCENARIO(auto_allows_no_waste_for_memory_that_is_only_reserved, {"POLICY=auto"}) {
  from_site<1>(4 * GiB);
  for (int i = 0; i < 60; ++i) opaque(std::memset(from_site<2>(8 * MiB), 1, 8 * MiB));
  CHECK_LE(status_bytes("VmHWM"), (480 + 48 + 32) * MiB);
}

SCENARIO(auto_trusts_one_step_of_sparse_growth_at_most, {"POLICY=auto"}) {
  char* block = touched(32 * MiB);
  for (std::size_t size = 32 * MiB; size < 256 * MiB; size *= 2) {
    block = static_cast<char*>(realloc(block, 2 * size));
    touch_sparsely(block + size, size);
  }
  CHECK_LE(status_bytes("VmHWM"), (32 + 32 + 12) * MiB);
  free(block);
  block = static_cast<char*>(realloc(from_site<1>(256 * MiB), 260 * MiB));
  std::memset(block + 256 * MiB, 1, 4 * MiB);
  touch_sparsely(block = static_cast<char*>(realloc(block, 512 * MiB)), 512 * MiB);
  CHECK_LE(pages_around(block, 512 * MiB).resident_bytes, 96 * MiB);  // Not all 252 of the growth.
}

SCENARIO(auto_wastes_little_between_two_dense_ends, {"POLICY=auto"}) {
  char* const block = from_site<1>(GiB);
  fill_at_leisure(block, 4 * MiB);
  fill_at_leisure(block + GiB - 6 * MiB, 6 * MiB);
  touch_sparsely(block, GiB);
  CHECK_LE(pages_around(block, GiB).resident_bytes, (12 + 1 + 32) * MiB);
}

SCENARIO(auto_leaves_sparse_blocks_small, under_auto) {
  for (int round = 0; round < 3; ++round) {
    char* const block = from_site<1>(GiB);
    touch_sparsely(block, GiB);
    let_the_background_look();
    CHECK_LE(pages_around(block, GiB).resident_bytes, 768 * page_size);
    free(block);
  }
}

SCENARIO(auto_is_not_misled_by_a_dense_head_or_by_reading, under_auto) {
  char* const block = from_site<1>(GiB);
  fill_at_leisure(block, 8 * MiB);
  touch_sparsely(block, GiB);
  char* const zeros = static_cast<char*>(calloc(256, MiB));
  CHECK(is_zero(zeros, 256 * MiB));
  let_the_background_look();
  touch_sparsely(zeros, 256 * MiB);
  CHECK_LE(status_bytes("VmHWM"), (8 + 32 + 8) * MiB);
}

SCENARIO(auto_remembers_each_call_site, {for_mappings}) {
  need_thp();
  // A new site is expected to do as the others have.
  for (int i = 0; i < 2; ++i) touch_sparsely(from_site<2>(4 * MiB), 4 * MiB);
  free(std::memset(from_site<1>(4 * MiB), 1, 4 * MiB));
  malloc_trim(0);
  char *const known = from_site<1>(4 * MiB), *const other = from_site<2>(4 * MiB);
  touch_sparsely(known, 4 * MiB);
  touch_sparsely(other, 4 * MiB);
  CHECK(pages_around(known, 4 * MiB).are_all_huge());
  CHECK_EQ(pages_around(other, 4 * MiB).huge_bytes, 0);
  // The site has changed its ways, and is soon found out.
  for (int i = 0; i < 100; ++i) touch_sparsely(from_site<1>(4 * MiB), 4 * MiB);
  CHECK_LE(status_bytes("VmHWM"), 32 * MiB);
}

SCENARIO(auto_learns_from_a_site_that_frees_nothing, {"POLICY=auto", for_mappings}) {
  need_thp();
  for (int i = 0; i < 40; ++i) opaque(std::memset(from_site<1>(4 * MiB), 1, 4 * MiB));
  CHECK_LE(36 * 4 * MiB, huge_bytes_of_process());
}

SCENARIO(auto_reuses_odd_sizes_without_rounding_them_up, {"POLICY=auto"}) {
  need_thp();
  std::mt19937 random(1);
  std::array<std::pair<char*, std::size_t>, 100> live{};
  std::size_t total = 0, peak = 0;
  long faults = 0;
  for (std::size_t step = 0; step < 500; ++step) {
    if (step == 300) faults = page_faults();
    auto& [block, size] = live[step % live.size()];
    CHECK(size == 0 || (block[0] == 1 && block[size - 1] == 1));
    free(block);
    total -= size;
    size = MiB + 1 + random() % (2 * MiB);
    block = static_cast<char*>(calloc(size, 1));
    CHECK(is_zero(block + size - 64 * KiB, 64 * KiB) && is_zero(block, 64 * KiB));
    std::memset(block, 1, size);
    peak = std::max(peak, total += size);
  }
  CHECK_LE(status_bytes("VmHWM"), peak + peak / 10 + 32 * MiB);
  CHECK_LE(page_faults() - faults, 200 * 512 / 4);
}

SCENARIO(auto_grows_a_dense_block_on_huge_pages, {"POLICY=auto"}) {
  need_thp();
  char* block = nullptr;
  for (std::size_t old = 0, size = MiB; old < 256 * MiB; old = size, size = std::min(256 * MiB, size + size / 4)) {
    block = static_cast<char*>(realloc(block, size));
    fill_at_leisure(block + old, size - old);
  }
  CHECK_LE(244 * MiB, pages_around(block, 256 * MiB).huge_bytes);
  CHECK_LE(status_bytes("VmHWM"), (256 + 16) * MiB);
  CHECK_EQ(std::count(block, block + 256 * MiB, 1), 256 * MiB);
}

SCENARIO(auto_follows_the_density_of_the_small_heap, {"POLICY=auto"}) {
  need_thp();
  std::vector<char*> blocks(2000);
  for (char*& block : blocks) *(block = static_cast<char*>(malloc(256 * KiB))) = 1;
  CHECK_LE(status_bytes("VmRSS"), 32 * MiB);
  CHECK_EQ(run_helper("fills_the_small_heap", "POLICY=auto").err, "");
}

HELPER(fills_the_small_heap) {
  char* middle = nullptr;
  std::size_t huge_granules = 0;
  for (int i = 1; i <= 200'000; ++i) {
    middle = touched(1000);
    if (i % 10'000 == 0) huge_granules += pages_around(middle, 1).huge_bytes / (2 * MiB);
  }
  CHECK_LE(14, huge_granules);
}

SCENARIO(a_purge_takes_huge_pages_only_from_its_own_part_of_the_heap, {"POLICY=auto"}) {
  need_thp();
  std::vector<char*> blocks(100'000);
  for (char*& each : blocks) each = touched(1000);
  char* const hole = blocks[50'000];
  CHECK(pages_around(hole, 1).are_all_huge());
  for (std::size_t i = 50'000 - 200; i < 50'000 + 200; ++i) free(blocks[i]);
  malloc_trim(0);
  CHECK_LE(pages_around(hole, 1).resident_bytes, 2 * MiB - 128 * KiB);
  // The kernel refuses to collapse what is advised against it, as it would in the background.
  CHECK(refuses_to_collapse(hole));
  CHECK(pages_around(blocks[40'000], 1).are_all_huge() && pages_around(blocks[60'000], 1).are_all_huge());
}

SCENARIO(auto_gives_back_the_kept_pages_that_the_program_does_not_need, {"POLICY=auto"}) {
  need_thp();
  free(touched(64 * MiB));
  CHECK_LE(64 * MiB, status_bytes("VmRSS"));
  for (int i = 0; i < 200 && status_bytes("VmRSS") > 16 * MiB; ++i) {
    free(touched(2 * MiB));
    let_the_background_look();
  }
  CHECK_LE(status_bytes("VmRSS"), 16 * MiB);
}

SCENARIO(auto_soon_notices_that_a_block_has_turned_sparse, {"POLICY=auto"}) {
  char* block = touched(2 * MiB);
  for (std::size_t size = 2 * MiB; size < 256 * MiB; size *= 2) {
    block = static_cast<char*>(realloc(block, 2 * size));
    touch_sparsely(block + size, size);
  }
  for (int round = 0; round < 2; ++round) {
    std::array<char*, 30> zeros{};
    for (char*& each : zeros) *opaque(each = static_cast<char*>(calloc(8, MiB))) = 1;
    for (char* const each : zeros) free(each);
  }
  CHECK_LE(status_bytes("VmHWM"), (4 + 32) * MiB);
  block = from_site<1>(GiB);
  fill_at_leisure(block, 64 * MiB);
  touch_sparsely(block, GiB);
  CHECK_LE(status_bytes("VmHWM"), (64 + 32 + 12) * MiB);
}

SCENARIO(auto_stops_dividing_mappings_when_there_are_very_many, {"POLICY=auto", for_mappings}) {
  const std::size_t limit = std::stoul(read_file("/proc/sys/vm/max_map_count"));
  if (limit > 100'000) skip("this machine allows very many mappings");
  // Neighbours with different protections are two mappings.
  for (std::size_t i = 0; i < limit / 2; ++i)
    CHECK(mmap(nullptr, page_size, i % 2 == 0 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
          MAP_FAILED);
  for (int i = 0; i < 5000; ++i) free(from_site<2>(40 * MiB));
  const std::size_t before = mapping_count();
  for (int i = 0; i < 20; ++i) std::memset(from_site<1>(9 * MiB), 1, 9 * MiB);
  CHECK_LE(mapping_count(), before + 10);
}

SCENARIO(auto_works_in_a_service_that_may_not_call_mincore, {"bare"}) {
  need_thp();
  fake_result(SYS_mincore, kills);
  const Outcome outcome = run_helper("auto_remembers_each_call_site", for_mappings);
  CHECK_EQ(outcome.err + show(outcome.status), "0");
}

SCENARIO(auto_says_what_it_has_to_do_without, {"bare"}) {
  need_thp();
  CHECK_HAS(run_helper("fills_without", "POLICY=auto & STATS=1", {"threads"}).err,
            "note: auto could not start its thread");
  CHECK_HAS(run_helper("fills_without", "POLICY=auto & STATS=1", {"scan"}).err, "needs /proc and Linux 6.7");
  CHECK_HAS(run_helper("fills_without", "POLICY=auto & STATS=1 & no_thp", {"-"}).err,
            "transparent huge pages are disabled");
}

HELPER(fills_without) {
  if (arguments()[0] == "threads") fake_result(SYS_clone3, EAGAIN), fake_result(SYS_clone, EAGAIN);
  if (arguments()[0] == "scan") fake_result(SYS_ioctl, ENOTTY);
  char* const block = from_site<1>(16 * MiB);
  fill_at_leisure(block, 16 * MiB);
  CHECK_EQ(std::count(block, block + 16 * MiB, 1), 16 * MiB);
}

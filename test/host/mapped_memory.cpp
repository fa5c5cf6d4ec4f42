// Which of the program's own memory gets huge pages, and which must not.
#include <dlfcn.h>
#include <sys/syscall.h>

#include <algorithm>
#include <thread>

#include "os/libc.hpp"
#include "test/host/own_mappings.hpp"

using namespace test;

namespace {

const Settings following = {"POLICY=auto", "MAPPINGS=auto", "POLICY=off & MAPPINGS=Auto"};

void check_peak(std::size_t touched_bytes) {
  CHECK_LE(status_bytes("VmHWM"), touched_bytes + touched_bytes / 10 + 32 * MiB);
}

}  // namespace

SCENARIO(a_dense_mapping_is_faulted_in_as_huge_pages, following) {
  need_thp();
  for (const char value : {char{1}, char{0}}) {
    char* const start = map_own(128 * MiB);
    write_slowly(start, 128 * MiB, value);
    CHECK(turns_huge(start, 128 * MiB, 8 * MiB));
    CHECK_EQ(std::count(start, start + 128 * MiB, value), 128 * MiB);
  }
  CHECK_LE(page_faults(), 256 * MiB / page_size / 2);
}

SCENARIO(a_mapping_that_was_filled_in_any_order_turns_huge, {"POLICY=auto"}) {
  need_thp();
  char* const start = map_own(64 * MiB);
  for (std::size_t page = 0; page < 64 * MiB / page_size; ++page) start[page * 4099 * page_size % (64 * MiB)] = 1;
  CHECK(turns_huge(start, 64 * MiB));
}

SCENARIO(mappings_are_left_alone_unless_asked,
         {"POLICY=huge_first", "POLICY=auto & MAPPINGS=off", "POLICY=off", "bare"}) {
  char* const start = map_own(32 * MiB);
  write_slowly(start, 32 * MiB);
  CHECK_EQ(thread_count(), 1);
  if (contains(read_file("/sys/kernel/mm/transparent_hugepage/enabled"), "[always]")) skip("THP is always on");
  CHECK_EQ(pages_around(start, 32 * MiB).huge_bytes, 0);
}

SCENARIO(a_reservation_turns_huge_as_it_is_committed, {"POLICY=auto"}) {
  need_thp();
  for (const bool by_mprotect : {true, false}) {
    char* const start = map_own(GiB, PROT_NONE, private_anonymous | MAP_NORESERVE);
    for (std::size_t at = 0; at < 64 * MiB; at += MiB / 2) {
      if (by_mprotect) CHECK_EQ(mprotect(start + at, MiB / 2, readable_and_writable), 0);
      if (!by_mprotect) map_own(MiB / 2, readable_and_writable, private_anonymous | MAP_FIXED, start + at);
      std::memset(start + at, 1, MiB / 2);
    }
    // The background thread does not look for the last few granules.
    CHECK(turns_huge(start, 64 * MiB, 10 * MiB));
  }
  check_peak(128 * MiB);
}

SCENARIO(small_mappings_share_huge_pages, {"POLICY=auto"}) {
  need_thp();
  for (const std::size_t size : {MiB, 256 * KiB, 300 * KiB + page_size}) {
    const std::size_t before = huge_bytes_of_process();
    const long faults = page_faults();
    for (std::size_t done = 0; done < 64 * MiB; done += size) {
      char* const start = map_own(size);
      CHECK(is_zero(start, 64));
      std::memset(start, 1, size);
    }
    CHECK_LE(52 * MiB, huge_bytes_of_process() - before);
    CHECK_LE(page_faults() - faults, 64 * MiB / page_size / 3);
  }
  check_peak(192 * MiB);
}

SCENARIO(static_data_turns_huge_where_it_is_dense, {"bare"}) {
  need_thp();
  const Outcome outcome = run_helper("fills_static_data", "POLICY=auto & +LD_PRELOAD=" + built("lib/libhugefirst.so") +
                                                              ":" + built("test/large_static.so"));
  CHECK_EQ(outcome.err + show(outcome.status), "0");
}

HELPER(fills_static_data) {
  char* const array = static_cast<char*>(dlsym(RTLD_DEFAULT, "large_array"));
  write_slowly(array, 16 * MiB);
  CHECK(turns_huge(array, 16 * MiB));
  write_sparsely(array, 64 * MiB);
  check_peak(16 * MiB);
}

SCENARIO(a_heap_that_grows_by_sbrk_turns_huge, {"POLICY=auto"}) {
  need_thp();
  char* const start = static_cast<char*>(sbrk(0));
  for (std::size_t at = 0; at < 64 * MiB; at += MiB) std::memset(sbrk(MiB), 1, MiB);
  CHECK(turns_huge(start, 64 * MiB, 12 * MiB));
  CHECK_EQ(brk(start), 0);
  CHECK(sbrk(256 * MiB) == start);
  write_sparsely(start, 256 * MiB);
  CHECK_LE(status_bytes("VmRSS"), 32 * MiB);
}

SCENARIO(a_populated_mapping_is_huge_at_once, {"POLICY=auto"}) {
  need_thp();
  char* const start = map_own(32 * MiB, readable_and_writable, private_anonymous | MAP_POPULATE);
  CHECK_LE(32 * MiB, pages_around(start, 32 * MiB).resident_bytes);
  CHECK_LE(30 * MiB, pages_around(start, 32 * MiB).huge_bytes);
}

SCENARIO(sparse_mappings_stay_small_after_dense_ones, following) {
  char* const start = map_own(2 * GiB);
  write_slowly(start, 32 * MiB);
  write_sparsely(start, 2 * GiB);
  for (int i = 0; i < 16; ++i) write_slowly(map_own(MiB), MiB);
  for (int i = 0; i < 500; ++i) write_sparsely(map_own(MiB), MiB);
  for (int i = 0; i < 50; ++i) write_sparsely(map_own(16 * MiB), 16 * MiB);
  let_the_background_look();
  check_peak((48 + 8 + 2 + 4) * MiB);
}

SCENARIO(a_mapping_that_is_only_read_stays_small, {"POLICY=auto"}) {
  char* const start = map_own(256 * MiB);
  CHECK(is_zero(start, 256 * MiB));
  for (int i = 0; i < 8; ++i) let_the_background_look();
  write_sparsely(start, 256 * MiB);
  check_peak(MiB);
}

SCENARIO(a_purged_range_does_not_swell_again, {"POLICY=auto"}) {
  using Purge = void (*)(char*, std::size_t);
  const std::array<Purge, 4> purges = {
      [](char* start, std::size_t size) { madvise(start, size, MADV_DONTNEED); },
      [](char* start, std::size_t size) { syscall(SYS_madvise, start, size, MADV_DONTNEED); },
      [](char* start, std::size_t size) { map_own(size, readable_and_writable, private_anonymous | MAP_FIXED, start); },
      [](char* start, std::size_t size) {
        madvise(start, size, MADV_FREE);
        madvise(start, size, MADV_PAGEOUT);
      }};
  for (const Purge purge : purges) {
    char* const start = map_own(96 * MiB);
    write_slowly(start, 96 * MiB);
    purge(start, 96 * MiB);
    const std::size_t before = status_bytes("RssAnon");
    write_sparsely(start, 96 * MiB);
    let_the_background_look();
    CHECK_LE(status_bytes("RssAnon"), before + (10 + 32) * MiB);
    munmap(start, 96 * MiB);
  }
}

SCENARIO(purges_and_advice_do_not_make_room_for_more_waste, {"POLICY=auto"}) {
  char* const start = map_own(256 * MiB);
  write_slowly(start, 8 * MiB);
  for (std::size_t at = 8 * MiB; at < 256 * MiB; at += 2 * MiB) {
    write_slowly(start + at, 8192);
    madvise(start + at + page_size, page_size, MADV_DONTNEED);
    let_the_background_look();
  }
  check_peak(9 * MiB);
  munmap(start, 256 * MiB);
  for (const int lead : {8, 1}) {
    for (int i = 0; i < lead; ++i) write_slowly(map_own(MiB), MiB);
    for (int i = 0; i < 64; ++i) {
      write_slowly(map_own(MiB), MiB);
      char* const sparse = map_own(MiB);
      madvise(sparse, MiB, MADV_NOHUGEPAGE);
      write_sparsely(sparse, MiB);
    }
  }
  check_peak(140 * MiB);
}

SCENARIO(a_librarys_static_data_is_followed_until_it_is_unloaded, {"POLICY=auto"}) {
  need_thp();
  void* const library = dlopen(built("test/large_static.so").c_str(), RTLD_NOW);
  char* const array = static_cast<char*>(dlsym(library, "large_array"));
  write_slowly(array, 32 * MiB);
  CHECK(turns_huge(array, 32 * MiB));
  CHECK_EQ(dlclose(library), 0);
  // As a thread's stack would come, unseen.
  char* const place = array + page_size - reinterpret_cast<std::uintptr_t>(array) % page_size;
  const auto libc_mmap = reinterpret_cast<decltype(&mmap)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "mmap"));
  CHECK(libc_mmap(place, 63 * MiB, readable_and_writable, private_anonymous | MAP_FIXED_NOREPLACE, -1, 0) == place);
  const std::size_t before = mapping_count();
  fill(place, 48 * MiB);
  for (int i = 0; i < 3; ++i) let_the_background_look();
  CHECK_LE(mapping_count(), before);
}

SCENARIO(the_programs_own_advice_wins, {"POLICY=auto"}) {
  need_thp();
  write_slowly(map_own(16 * MiB), 16 * MiB);
  char* const normal = map_own(32 * MiB);
  CHECK_EQ(madvise(normal, 32 * MiB, MADV_NOHUGEPAGE), 0);
  for (int round = 0; round < 2; ++round) {
    fill(normal, 32 * MiB);
    for (int i = 0; i < 3; ++i) let_the_background_look();
    CHECK_EQ(pages_around(normal + 2 * MiB, 28 * MiB).huge_bytes, 0);
    madvise(normal, 32 * MiB, MADV_DONTNEED);
  }
  char* const huge = map_own(64 * MiB);
  CHECK_EQ(madvise(huge, 64 * MiB, MADV_HUGEPAGE), 0);
  for (int round = 0; round < 2; ++round) {
    write_sparsely(huge, 64 * MiB);
    let_the_background_look();
    CHECK_LE(60 * MiB, pages_around(huge, 64 * MiB).huge_bytes);
    madvise(huge, 64 * MiB, MADV_DONTNEED);
  }
}

SCENARIO(stacks_and_executable_memory_are_left_alone, {"POLICY=auto"}) {
  if (!contains(read_file("/sys/kernel/mm/transparent_hugepage/enabled"), "[madvise]")) skip("THP is not on request");
  write_slowly(map_own(16 * MiB), 16 * MiB);
  char* const made_executable = map_own(16 * MiB);
  CHECK_EQ(mprotect(made_executable, 16 * MiB, readable_and_writable | PROT_EXEC), 0);
  for (char* const start : {made_executable, map_own(16 * MiB, readable_and_writable | PROT_EXEC),
                            map_own(16 * MiB, readable_and_writable, private_anonymous | MAP_STACK),
                            map_own(16 * MiB, readable_and_writable, private_anonymous | MAP_GROWSDOWN)}) {
    fill(start, 16 * MiB);
    for (int i = 0; i < 3; ++i) let_the_background_look();
    CHECK_EQ(pages_around(start + 2 * MiB, 12 * MiB).huge_bytes, 0);
  }
}

SCENARIO(threads_that_fill_their_own_mappings_all_get_huge_pages, {"POLICY=auto"}) {
  need_thp();
  std::array<char*, 4> starts{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(starts.size());
    for (char*& start : starts) threads.emplace_back([&] { fill(start = map_own(32 * MiB), 32 * MiB); });
  }
  for (char* const start : starts) CHECK(turns_huge(start, 32 * MiB) && is_filled(start, 32 * MiB));
  check_peak(128 * MiB);
}

SCENARIO(a_fork_does_not_copy_the_programs_mappings, {"POLICY=auto"}) {
  char* const start = map_own(64 * MiB);
  fill(start, 64 * MiB);
  CHECK_EQ(in_child([&] {
             write_slowly(map_own(16 * MiB), 16 * MiB);
             CHECK(is_filled(start, 64 * MiB));
             const Words parts = split(read_file("/proc/self/smaps_rollup"), "Private_Dirty:");
             CHECK_LE(std::stol(parts.at(1)) * KiB, 32 * MiB);
           }),
           0);
}

SCENARIO(the_statistics_show_mapped_memory, {"bare"}) {
  need_thp();
  const TemporaryFolder folder;
  CHECK_HAS(run_helper("maps_and_unmaps", "POLICY=auto & STATS=1").err, "mapped outside malloc: 1");
  run_helper("maps_and_unmaps", "POLICY=auto & STATS=" + folder / "statistics.json");
  const std::string json = read_file(folder / "statistics.json");
  const auto mib = [&](const std::string& key) { return std::stol(split(json, '"' + key + "\":").at(1)) / MiB; };
  CHECK(mib("mapped_peak_bytes") >= 128 && mib("mapped_peak_bytes") <= 128 + 16);
  CHECK(mib("mapped_bytes") >= 64 && mib("mapped_bytes") <= 64 + 16);
  CHECK(mib("mapped_measured_bytes") >= 96 && mib("mapped_measured_bytes") <= 96 + 32);
  CHECK_LE(88, mib("mapped_measured_huge_bytes"));
}

HELPER(maps_and_unmaps) {
  char *const kept = map_own(64 * MiB), *const gone = map_own(64 * MiB);
  write_slowly(kept, 32 * MiB);
  write_slowly(gone, 64 * MiB);
  CHECK(turns_huge(kept, 32 * MiB) && turns_huge(gone, 64 * MiB));
  munmap(gone, 64 * MiB);
}

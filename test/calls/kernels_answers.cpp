// The program's calls get the answer that they would get if the library had given no advice.
#include <sched.h>

#include <random>
#include <thread>

#include "test/calls/modes.hpp"
#include "test/harness/kernel.hpp"

namespace test {
namespace {

constexpr std::size_t huge_page = 2 * MiB;

char* huge_ceiling(char* address) { return address + -reinterpret_cast<std::uintptr_t>(address) % huge_page; }

// The other errors mean that the machine has no huge page to spare.
bool is_collapse_refused(const Door& door, char* start, std::size_t size) {
  for (std::size_t at = 0; at < size; at += huge_page) start[at] = 1;
  return door.advise(opaque(start), size, collapse) != 0 && errno == EINVAL;
}

HELPER(try_collapse) { CHECK(!is_collapse_refused(by_libc, huge_ceiling(by_libc.map(nullptr, 4 * MiB)), huge_page)); }

void need_collapse() {
  need_thp();
  if (run_helper("try_collapse", "bare").status != 0) skip("this kernel has no MADV_COLLAPSE");
}

WATCHED_SCENARIO(collapse_works_on_a_block, each_mode()) {
  need_collapse();
  for (const Door& door : doors) {
    for (const std::size_t size : {2 * MiB, 8 * MiB, 64 * MiB}) {
      char* const block = static_cast<char*>(aligned_alloc(huge_page, size));
      const std::size_t part = std::min(size, 4 * MiB);
      CHECK(!is_collapse_refused(door, block + size - part, part));
    }
  }
}

WATCHED_SCENARIO(collapse_works_on_a_mapping, each_mode()) {
  need_collapse();
  for (const Door& door : doors) {
    // A sparse start may make auto give up on the rest.
    char* const sparse = huge_ceiling(door.map(nullptr, 66 * MiB));
    for (std::size_t at = 0; at < 24 * MiB; at += huge_page) sparse[at] = 1, usleep(500);
    CHECK(!is_collapse_refused(door, sparse + 20 * MiB, 8 * MiB));
    CHECK(!is_collapse_refused(door, sparse + 60 * MiB, 4 * MiB));
  }
  CHECK(!is_collapse_refused(by_libc, huge_ceiling(HalfFilled().start), HalfFilled::filled + 4 * MiB));
}

WATCHED_SCENARIO(collapse_is_refused_after_the_programs_own_advice, each_mode()) {
  need_collapse();
  for (const Door& door : doors) {
    for (char* const start :
         {static_cast<char*>(aligned_alloc(huge_page, 4 * MiB)), huge_ceiling(door.map(nullptr, 6 * MiB))}) {
      CHECK_EQ(door.advise(start, 4 * MiB, MADV_NOHUGEPAGE), 0);
      touch(start, huge_page), usleep(2000);
      CHECK(is_collapse_refused(door, start, 4 * MiB));
      CHECK_EQ(door.advise(start, 4 * MiB, MADV_HUGEPAGE), 0);
      CHECK(!is_collapse_refused(door, start, 4 * MiB));
    }
  }
}

Settings each_mapping_mode() {
  return {"bare", "POLICY=auto", "MAPPINGS=auto", "POLICY=auto & TRACE=@ & STATS=/dev/null"};
}

WATCHED_SCENARIO(half_filled_mapping_grows, each_mapping_mode()) {
  HalfFilled(by_libc).check_that_it_grows(by_syscall);
  HalfFilled(by_syscall).check_that_it_grows(by_libc);
}

WATCHED_SCENARIO(half_filled_mapping_grows_in_a_child, each_mapping_mode()) {
  const HalfFilled mapping;
  for (const Door& door : doors) CHECK_EQ(ending_of([&] { mapping.check_that_it_grows(door); }), "exit 0");
  const pid_t child = raw_fork();
  if (child == 0) mapping.check_that_it_grows(), raw_exit(0);
  CHECK_EQ(ending_of(child), "exit 0");
  mapping.check_that_it_grows();
}

WATCHED_SCENARIO(half_filled_mapping_grows_after_changes_to_all_of_it, each_mapping_mode()) {
  const HalfFilled mapping;
  CHECK_EQ(mprotect(mapping.start, mapping.size, PROT_READ), 0);
  CHECK_EQ(madvise(mapping.start, mapping.size, MADV_DONTDUMP), 0);
  // The library cannot know of this one.
  CHECK_EQ(raw_call(SYS_mprotect, mapping.start, mapping.size, read_write), 0);
  mapping.check_that_it_grows();
}

WATCHED_SCENARIO(half_filled_mapping_moves_to_a_target, each_mapping_mode()) {
  for (const Door& door : doors) {
    HalfFilled mapping;
    char* const target = door.map(nullptr, 80 * MiB, PROT_NONE) + page_size;
    CHECK(door.remap(mapping.start, mapping.size, mapping.size, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    mapping.start = target;
    mapping.check_that_it_grows(door);
  }
}

WATCHED_SCENARIO(half_filled_mapping_grows_in_place, each_mapping_mode()) {
  const HalfFilled mapping;
  constexpr std::size_t kept = 48 * MiB;
  CHECK(by_libc.remap(mapping.start, kept, mapping.size, 0) == MAP_FAILED && errno == ENOMEM);
  CHECK(by_libc.remap(mapping.start, mapping.size, kept, 0) == mapping.start);
  CHECK(by_libc.remap(mapping.start, kept, mapping.size, 0) == mapping.start);
  CHECK(was_touched(mapping.start, mapping.filled));
}

WATCHED_SCENARIO(mapping_that_the_program_divided_does_not_grow, each_mapping_mode()) {
  const HalfFilled mapping;
  const auto check_refusal = [&](const Door& door) {
    CHECK(door.remap(mapping.start, mapping.size, 2 * mapping.size, MREMAP_MAYMOVE) == MAP_FAILED && errno == EFAULT);
    CHECK(was_touched(mapping.start, mapping.filled));
  };
  CHECK_EQ(mprotect(mapping.start + 40 * MiB, page_size, PROT_READ), 0);
  check_refusal(by_libc);
  CHECK_EQ(munmap(mapping.start + 40 * MiB, page_size), 0);
  check_refusal(by_syscall);
}

void grow_buffers(unsigned seed, unsigned long count, std::size_t largest) {
  std::minstd_rand random(seed + 1);
  for (unsigned long i = 0; i < count; ++i) {
    begin_step("mremap among many threads");
    std::size_t size = (1 + random() % 64) * 64 * KiB, filled = 0;
    char* data = by_libc.map(nullptr, size);
    while (size < largest) {
      // Only the first threads fill much, since the others are there to compete.
      for (; filled < (seed < 4 || count > 1 ? size / 4 * 3 : 64 * KiB); filled += page_size) data[filled] = 1;
      const std::size_t larger = (size + size / 2) / (64 * KiB) * (64 * KiB) + 64 * KiB;
      data = by_libc.remap(data, size, larger, MREMAP_MAYMOVE);
      CHECK_EQ(data == MAP_FAILED ? errno : 0, 0);
      size = larger;
      sched_yield();
    }
    CHECK(was_touched(data, filled) && munmap(data, size) == 0);
  }
}

// On one CPU, a thread that is preempted inside the library stays there for long.
void grow_buffers_on_64_threads(unsigned long count, std::size_t largest) {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 64; ++seed) threads.emplace_back(grow_buffers, seed, count, largest);
  for (std::thread& thread : threads) thread.join();
}

WATCHED_SCENARIO(mappings_grow_among_64_threads, each_mapping_mode()) { grow_buffers_on_64_threads(1, 16 * MiB); }
WATCHED_SCENARIO(mappings_grow_among_64_threads_at_length, {"POLICY=auto"}) {
  grow_buffers_on_64_threads(30, 24 * MiB);
}

}  // namespace
}  // namespace test

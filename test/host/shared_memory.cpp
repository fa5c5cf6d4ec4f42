// Huge pages in shared memory, which stays the program's.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include <sys/wait.h>
#include <algorithm>
#include <cstring>
#include <vector>

#include "test/harness/kernel.hpp"
#include "test/harness/scenario.hpp"

using namespace test;

namespace {

struct Segment {
  explicit Segment(std::size_t bytes, int file = memfd_create("segment", MFD_ALLOW_SEALING))
      : descriptor(file), size(bytes) {
    CHECK_EQ(ftruncate(descriptor, static_cast<off_t>(size)), 0);
  }

  char* map(std::size_t offset = 0, int flags = 0) const {
    void* const start = mmap(nullptr, size - offset, PROT_READ | PROT_WRITE, MAP_SHARED | flags, descriptor,
                             static_cast<off_t>(offset));
    CHECK(start != MAP_FAILED);
    return static_cast<char*>(start);
  }

  std::size_t held_bytes() const {
    struct stat status {};
    CHECK(fstat(descriptor, &status) == 0 && static_cast<std::size_t>(status.st_size) == size);
    return static_cast<std::size_t>(status.st_blocks) * 512;
  }

  int descriptor;
  std::size_t size;
};

std::size_t shared_huge_bytes() {
  return KiB * std::stoul(split(read_file("/proc/self/smaps_rollup"), "ShmemPmdMapped:").at(1));
}

void need_shared_huge_pages() {
  need_thp();
  need("MADV_COLLAPSE");
  const std::string mode = read_file("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
  if (!contains(mode, "[never]") && !contains(mode, "[advise]")) skip("this system has its own mode for shared memory");
}

// Reading it again maps the pages that have been collapsed meanwhile.
void expect_huge(const char* start, std::size_t size) {
  for (int i = 0; i < 500 && shared_huge_bytes() < size / 8 * 7; ++i) {
    usleep(20'000);
    CHECK(is_filled(start, size));
  }
  CHECK_LE(size / 8 * 7, shared_huge_bytes());
}

void teach_dense(std::size_t size) {
  for (int i = 0; i < 3; ++i) {
    const Segment segment(size);
    char* const start = segment.map();
    fill(start, size);
    munmap(start, size);
    close(segment.descriptor);
  }
}

}  // namespace

SCENARIO(shared_memory_of_each_kind_turns_huge, {"", "POLICY=normal_only & RULES=space=shared size>=8M policy=auto"}) {
  need_shared_huge_pages();
  constexpr std::size_t size = 32 * MiB;
  const auto use = [](void* start) {
    fill(start, size);
    expect_huge(static_cast<char*>(start), size);
  };
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  use(start);
  munmap(start, size);
  use(start = Segment(size + 12 * KiB).map(12 * KiB));
  munmap(start, size);
  const int segment = shmget(IPC_PRIVATE, size, 0600);
  start = shmat(segment, nullptr, 0);
  shmctl(segment, IPC_RMID, nullptr);
  use(start);
  CHECK_EQ(shmdt(start), 0);
}

SCENARIO(shared_memory_can_be_left_alone, {"MAPPINGS=off", "RULES=space=shared policy=off", "POLICY=normal_only"}) {
  need_shared_huge_pages();
  teach_dense(16 * MiB);
  const Segment segment(16 * MiB);
  CHECK_EQ(posix_fallocate(segment.descriptor, 0, 16 * MiB), 0);
  fill(segment.map(), segment.size);
  usleep(300'000);
  CHECK_EQ(shared_huge_bytes(), 0);
}

SCENARIO(shared_memory_that_a_child_has_inherited_turns_huge_as_that_fills_it, {""}) {
  need_shared_huge_pages();
  char* const start = Segment(64 * MiB).map();
  CHECK_EQ(in_child([&] {
             fill(start, 64 * MiB);
             expect_huge(start, 64 * MiB);
           }),
           0);
  const long faults = page_faults();
  CHECK(is_filled(start, 64 * MiB));
  CHECK_LE(page_faults() - faults, 200);
}

SCENARIO(shared_memory_with_a_short_life_starts_huge, {""}) {
  need_shared_huge_pages();
  teach_dense(16 * MiB);
  // A slow collapse is followed by a rest.
  for (int way = 0, attempt = 0; way < 3; ++attempt, usleep(20'000)) {
    CHECK_LE(attempt, 100);
    const Segment segment(16 * MiB);
    if (way == 0) CHECK_EQ(pwrite(segment.descriptor, "header", 6, 0), 6);
    if (way == 1) CHECK_EQ(posix_fallocate(segment.descriptor, 0, 16 * MiB), 0);
    char* const start = segment.map(0, way == 2 ? MAP_POPULATE : 0);
    CHECK((way != 0 || std::strcmp(start, "header") == 0) && is_zero(start + 6, segment.size - 6));
    way += shared_huge_bytes() == segment.size ? 1 : 0;
    fill(start, segment.size);
    munmap(start, segment.size);
    CHECK_EQ(fcntl(segment.descriptor, F_ADD_SEALS, F_SEAL_WRITE), 0);
    close(segment.descriptor);
  }
}

SCENARIO(sparse_shared_memory_stays_within_the_budget, {""}) {
  need_shared_huge_pages();
  std::size_t waste = 0, dense = 0;
  for (int round = 0; round < 12; ++round, dense += 3 * 16 * MiB) {
    teach_dense(16 * MiB);
    const Segment kept(16 * MiB);
    char* const start = kept.map();
    start[0] = 1;
    usleep(1000);
    munmap(start, kept.size);
    waste += kept.held_bytes();
  }
  CHECK_LE(waste, 32 * MiB + dense / 10);
  const Segment wide(4 * GiB);
  char* const start = wide.map();
  fill(start, 32 * MiB);
  for (std::size_t at = 0; at < wide.size; at += 8 * MiB) start[at] = 1;
  usleep(300'000);
  CHECK_LE(wide.held_bytes(), 34 * MiB + 24 * MiB);
}

SCENARIO(a_hole_in_shared_memory_stays_free, {""}) {
  need_shared_huge_pages();
  for (const int way : {0, 1, 2}) {
    const Segment segment(64 * MiB);
    char* const start = segment.map();
    fill(start, segment.size);
    const auto punch = [&] {
      CHECK_EQ(fallocate(segment.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 16 * MiB, 32 * MiB), 0);
    };
    if (way == 0) punch();
    if (way == 1) CHECK_EQ(madvise(start + 16 * MiB, 32 * MiB, MADV_REMOVE), 0);
    if (way == 2) CHECK_EQ(in_child(punch), 0);
    for (int i = 0; i < 10; ++i, usleep(30'000)) fill(start, 16 * MiB), std::free(touched(8 * MiB));
    CHECK_EQ(segment.held_bytes(), 32 * MiB);
    munmap(start, segment.size);
    close(segment.descriptor);
  }
}

SCENARIO(a_small_tmpfs_keeps_all_its_room, {"", "RULES=space=shared policy=huge_first"}) {
  need_shared_huge_pages();
  need("unshare");
  const bool is_mounted = unshare(geteuid() == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) == 0 &&
                          mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                          mount("none", "/dev/shm", "tmpfs", 0, "size=64M") == 0;
  if (!is_mounted || geteuid() != 0) skip("it needs root, to mount a tmpfs of its own");
  teach_dense(32 * MiB);
  const Segment begun(32 * MiB, open("/dev/shm/a", O_RDWR | O_CREAT, 0600)),
      rest(56 * MiB, open("/dev/shm/b", O_RDWR | O_CREAT, 0600));
  fill(begun.map(), 8 * MiB);
  usleep(100'000);
  fill(rest.map(), rest.size);
  const Segment late(8 * MiB, open("/dev/shm/c", O_RDWR | O_CREAT, 0600));
  CHECK_EQ(posix_fallocate(late.descriptor, 0, 8 * MiB), ENOSPC);
  CHECK(begun.held_bytes() == 8 * MiB && late.held_bytes() == 0);
}

SCENARIO(shared_memory_loses_no_write_while_it_turns_huge, {""}) {
  need_shared_huge_pages();
  teach_dense(64 * MiB);
  constexpr std::size_t size = 64 * MiB, writers = 3;
  char* const start = Segment(size).map();
  const auto write_own = [&](std::size_t own) {
    for (int round = 0; round < 40; ++round, usleep(5000)) {
      for (std::size_t at = own; at < size; at += page_size) ++start[at];
    }
  };
  CHECK_EQ(in_child([&] {
             for (std::size_t own = 1; own < writers; ++own) {
               if (fork() == 0) write_own(own), _exit(0);
             }
             write_own(0);
             while (wait(nullptr) > 0) {
             }
           }),
           0);
  for (std::size_t at = 0; at < size; at += page_size)
    CHECK_EQ(std::count(start + at, start + at + writers, 40), writers);
}

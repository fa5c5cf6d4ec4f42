// Memory and mappings that the kernel has to get back, by its own count.
#include <fcntl.h>
#include <malloc.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "test/host/own_mappings.hpp"

using namespace test;

namespace {

void use_and_free(std::size_t size, std::size_t total) {
  std::vector<char*> blocks(total / size);
  for (char*& block : blocks) block = touched(size);
  for (char* const block : blocks) free(opaque(block));
}

// Whether the page is still part of a huge one, mapped as such or not. The kernel tells only root.
bool is_part_of_a_huge_page(const char* page) {
  const auto entry_in = [](const char* path, std::uint64_t number) {
    std::uint64_t entry = 0;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (pread(file, &entry, sizeof entry, static_cast<off_t>(number * sizeof entry)) != sizeof entry)
      skip("it needs root");
    close(file);
    return entry;
  };
  const std::uint64_t frame =
      entry_in("/proc/self/pagemap", reinterpret_cast<std::uintptr_t>(page) / page_size) & ((1ULL << 55U) - 1);
  if (frame == 0) skip("it needs root");
  constexpr unsigned is_transparent_huge = 22;
  return (entry_in("/proc/kpageflags", frame) >> is_transparent_huge & 1U) != 0;
}

// Fills 64 MiB in pieces, and gives back three of every four.
void check_pages_are_split(std::size_t piece, char* (*obtain)(std::size_t), void (*give_back)(char*, std::size_t)) {
  std::vector<char*> pieces(64 * MiB / piece);
  for (char*& each : pieces) std::memset(each = obtain(piece), 1, piece);
  const auto huge_survivors = [&] {
    std::size_t count = 0;
    for (std::size_t i = 0; i < pieces.size(); i += 4 * std::max<std::size_t>(1, pieces.size() / 256))
      count += is_part_of_a_huge_page(pieces[i]);
    return count;
  };
  CHECK(background_sees_to_it([&] { return huge_survivors() >= 16; }));
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (i % 4 != 0) give_back(pieces[i], piece);
  }
  // Small blocks go a slab at a time.
  malloc_trim(0);
  CHECK(background_sees_to_it([&] { return huge_survivors() <= 2; }));
}

char* next_piece_of_one_mapping(std::size_t size) {
  static char* next = map_own(64 * MiB);
  let_the_background_look();
  return std::exchange(next, next + size);
}

}  // namespace

SCENARIO(a_huge_page_that_is_partly_given_back_is_split, {""}) {
  need_thp();
  is_part_of_a_huge_page(touched(1));
  const auto by_malloc = [](std::size_t size) { return static_cast<char*>(malloc(size)); };
  const auto by_mmap = [](std::size_t size) { return map_own(size); };
  const auto by_free = [](char* start, std::size_t) { free(start); };
  const auto by_munmap = [](char* start, std::size_t size) { munmap(start, size); };
  const auto by_madvise = [](char* start, std::size_t size) { madvise(start, size, MADV_DONTNEED); };
  std::vector<std::function<void()>> ways = {
      [&] { check_pages_are_split(256 * KiB, by_malloc, by_free); },
      [&] { check_pages_are_split(256 * KiB, by_mmap, by_munmap); },
      [&] { check_pages_are_split(512 * KiB, next_piece_of_one_mapping, by_madvise); }};
  std::vector<pid_t> children;
  for (const auto& way : ways) {
    if (children.emplace_back(fork()) == 0) way(), _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) CHECK_EQ(status, 0);
}

SCENARIO(an_idle_worker_keeps_under_3_mib, {""}) {
  const std::size_t before = status_bytes("RssAnon");
  for (const std::size_t size : {200UL, 8 * KiB, 512 * KiB, 4 * MiB, 12 * MiB}) use_and_free(size, 12 * MiB);
  CHECK(background_sees_to_it([&] { return status_bytes("RssAnon") < before + 3 * MiB; }));
}

SCENARIO(an_idle_process_gives_back_its_wrong_guesses, {""}) {
  need_thp();
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage/shrink_underused"))
    skip("before Linux 6.12 an unused part of a huge page cannot be taken back");
  const std::size_t before = status_bytes("RssAnon");
  char* const block = static_cast<char*>(malloc(256 * MiB));
  write_slowly(block, 16 * MiB);
  write_sparsely(block, 256 * MiB);
  CHECK_LE(before + 24 * MiB, status_bytes("RssAnon"));
  CHECK(background_sees_to_it([&] { return status_bytes("RssAnon") < before + 17 * MiB * 11 / 10 + 3 * MiB; }));
  for (std::size_t at = 0; at < 256 * MiB; at += MiB) CHECK_EQ(block[at], 1);
}

SCENARIO(a_child_of_a_raw_fork_gives_memory_back, {""}) {
  use_and_free(256 * KiB, 48 * MiB);
  const long child = syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L);
  if (child == 0) {
    for (const std::size_t size : {1000UL, 256 * KiB, 40 * MiB}) use_and_free(size, 160 * MiB);
    CHECK_LE(status_bytes("RssAnon"), 12 * MiB);
    _exit(0);
  }
  int status = -1;
  CHECK(waitpid(static_cast<pid_t>(child), &status, 0) == child && status == 0);
}

SCENARIO(huge_pages_return_after_a_snapshot_of_a_mapping, {""}) {
  need_thp();
  constexpr std::size_t size = 64 * MiB;
  char* const start = map_own(size);
  write_slowly(start, size);
  CHECK(turns_huge(start, size));
  const pid_t child = fork();
  if (child == 0) pause();
  write_sparsely(start, size);
  CHECK_LE(pages_around(start, size).huge_bytes, 4 * MiB);
  CHECK(kill(child, SIGKILL) == 0 && waitpid(child, nullptr, 0) == child);
  CHECK(turns_huge(start, size));
}

SCENARIO(glibcs_settings_that_ask_for_memory_back_are_honoured,
         {"+WAY=mallopt", "+WAY=mallopt & POLICY=huge_first", "+MALLOC_TRIM_THRESHOLD_=0",
          "+MALLOC_MMAP_THRESHOLD_=65536", "+GLIBC_TUNABLES=glibc.malloc.check=0:glibc.malloc.trim_threshold=0x20000",
          "bare & +MALLOC_TRIM_THRESHOLD_=0"}) {
  if (std::getenv("WAY") != nullptr) CHECK(mallopt(M_MMAP_THRESHOLD, 65536) == 1 && mallopt(M_TRIM_THRESHOLD, 0) == 1);
  const std::size_t before = status_bytes("RssAnon");
  for (const std::size_t size : {2000UL, 20'000UL, 200'000UL, 6 * MiB, 6 * MiB, 24 * MiB}) {
    use_and_free(size, 24 * MiB);
    let_the_background_look();  // It may be in the middle of giving a part back.
    CHECK_LE(status_bytes("RssAnon"), before + 4 * MiB);
  }
}

SCENARIO(mallopt_says_no_to_what_it_ignores, {"", "POLICY=off"}) {
  const int answer = option("POLICY") == "off" ? 1 : 0;
  for (const auto& [parameter, value] :
       {std::pair(M_TRIM_THRESHOLD, -1), {M_MMAP_MAX, 0}, {M_ARENA_MAX, 1}, {M_PERTURB, 0}})
    CHECK_EQ(mallopt(parameter, value), answer);
}

SCENARIO(holes_leave_the_program_most_of_its_mappings, {"", "POLICY=huge_first", "POLICY=normal_only"}) {
  if (read_file("/proc/sys/vm/overcommit_memory") == "2\n") skip("it needs overcommit");
  const std::size_t limit = std::stoul(read_file("/proc/sys/vm/max_map_count"));
  if (limit > 100'000) skip("this machine allows very many mappings");
  std::vector<void*> blocks(2 * limit + 10'000);
  for (void*& block : blocks) CHECK((block = malloc(9 * MiB)) != nullptr);
  for (std::size_t i = 0; i < blocks.size(); i += 2) free(blocks[i]);
  CHECK_LE(mapping_count(), limit / 2);
  for (std::size_t i = 1; i < blocks.size(); i += 2) free(blocks[i]);
  malloc_trim(0);
  CHECK_LE(status_bytes("VmSize"), 2 * GiB);
}

SCENARIO(a_tiny_program_locks_all_under_the_usual_limit, {"bare"}) {
  limit_locked_memory(8 * MiB);
  for (const char* const settings : {"bare", "", "POLICY=huge_first"}) {
    const Outcome outcome = run({built("test/locking_program")}, settings);
    CHECK_EQ(outcome.err + show(outcome.status), "0");
  }
}

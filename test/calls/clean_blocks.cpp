// Whatever was done to a block's pages reaches neither the next block nor a neighbour.
#include <linux/mempolicy.h>

#include "test/calls/marks.hpp"
#include "test/calls/modes.hpp"
#include "test/calls/page_changes.hpp"

namespace test {
namespace {

using Sizes = std::vector<std::size_t>;

// The first, a middle and the last of the pages that lie wholly inside a range.
std::array<char*, 3> three_pages(char* start, std::size_t size) {
  return {page_ceiling(start), page_floor(start + size / 2), page_floor(start + size) - page_size};
}

bool is_interleaved(char* page) {
  int mode = 0;
  return raw_call(SYS_get_mempolicy, &mode, 0, 0, page, MPOL_F_ADDR) == 0 && mode == MPOL_INTERLEAVE;
}

// The library may move freed pages to another address, so this goes by the place in the block as well.
void check_next_blocks(std::size_t size, std::span<char* const> changed) {
  const std::array blocks{static_cast<char*>(malloc(size)), static_cast<char*>(calloc(1, size))};
  for (char* const block : blocks) {
    CHECK_EQ(marks_on(block, size), std::string());
    const auto use = [&](char* page) {
      if (page < block || page >= block + size) return;
      CHECK(!is_interleaved(page) && (block != blocks[1] || page[0] == 0 || page[0] == 'x'));
      page[0] = 'x';
    };
    for (char* const page : changed) use(page);
    for (char* const page : three_pages(block, size)) use(page);
    if (size < MiB) touch(block, size, 'x');
  }
  CHECK(are_witnesses_intact());
  for (char* const block : blocks) free(block);
}

enum class Ending { freed, grown, shrunk };

void change_and_release(const PageChange& change, const Door& door, std::size_t size, Ending ending) {
  char* block = static_cast<char*>(malloc(size));
  // glibc's realloc reads all that it keeps.
  const std::size_t spared = ending == Ending::shrunk ? size / 2 : 0;
  const std::array pages = three_pages(block + spared, size - spared);
  if (pages[0] >= pages[1] || pages[1] >= pages[2]) return free(block);  // Too few pages, where they are large.
  for (char* const page : pages) *page = 7;
  const std::size_t middle = static_cast<std::size_t>(pages[1] - block);
  for (char* const page : pages) CHECK(change.make(door, page));

  if (ending != Ending::freed) {
    block = static_cast<char*>(realloc(block, ending == Ending::grown ? 2 * size : spared));
    CHECK(ending != Ending::grown || block[middle] == (change.leaves == Leaves::data ? 7 : 'A'));
    if (ending == Ending::shrunk) check_next_blocks(spared, pages);
  }
  free(block);
  check_next_blocks(size, pages);
}

void check_changes_of_kind(const std::string& kind, const Sizes& sizes) {
  fix_glibc_threshold();
  bool has_checked = false;
  for (const PageChange& change : page_changes()) {
    if (change.kind != kind || run_helper("try_a_page_change", "bare", {change.name}).status != 0) continue;
    has_checked = true;
    for (const Door& door : doors) {
      check_case(change.name + (" " + std::string(door.name)), [&] {
        open_witnesses();
        for (const std::size_t size : sizes) {
          for (const auto& [ending, name] :
               {std::pair{Ending::freed, "freed"}, {Ending::grown, "grown"}, {Ending::shrunk, "shrunk"}}) {
            if (ending == Ending::grown && change.leaves == Leaves::nothing_to_read) continue;
            const std::string what = "a block of " + std::to_string(size) + " bytes that is";
            begin_step(what.c_str(), name);
            change_and_release(change, door, size, ending);
          }
        }
      });
    }
  }
  if (!has_checked) skip("this machine does not have the call");
}

void check_changes_of_kind(const std::string& kind) { check_changes_of_kind(kind, {128 * KiB, 700 * KiB, 3 * MiB}); }

HELPER(try_a_page_change) {
  open_witnesses();
  for (const PageChange& change : page_changes()) {
    if (change.name == arguments().at(0)) CHECK(change.make(by_syscall, by_libc.map(nullptr, page_size)));
  }
}

WATCHED_SCENARIO(protection_ends_at_free, each_heap()) { check_changes_of_kind("protection"); }
WATCHED_SCENARIO(protection_key_ends_at_free, each_heap()) { check_changes_of_kind("key"); }
WATCHED_SCENARIO(guard_region_ends_at_free, each_heap()) { check_changes_of_kind("guard"); }
WATCHED_SCENARIO(sealed_pages_are_not_reused, each_heap()) { check_changes_of_kind("seal"); }
WATCHED_SCENARIO(advice_ends_at_free, each_heap()) { check_changes_of_kind("advice"); }
WATCHED_SCENARIO(locking_ends_at_free, each_heap()) { check_changes_of_kind("lock"); }
WATCHED_SCENARIO(hole_never_reaches_the_next_block, each_heap()) { check_changes_of_kind("hole"); }
WATCHED_SCENARIO(next_block_never_overwrites_a_file, each_heap()) { check_changes_of_kind("overlay"); }
WATCHED_SCENARIO(next_block_never_overwrites_a_pipe, each_heap()) { check_changes_of_kind("pipe"); }
WATCHED_SCENARIO(userfaultfd_registration_ends_at_free, each_heap()) { check_changes_of_kind("faults"); }

// glibc unmaps a block of this size however it is tuned.
WATCHED_SCENARIO(very_large_block_leaves_nothing_behind, {"bare", "POLICY=huge_first", "POLICY=auto"}) {
  fix_glibc_threshold();
  for (const PageChange& change : page_changes()) {
    if (run_helper("try_a_page_change", "bare", {change.name}).status != 0) continue;
    check_case(change.name, [&] {
      open_witnesses();
      change_and_release(change, by_libc, 64 * MiB, Ending::freed);
    });
  }
}

WATCHED_SCENARIO(blocks_leave_nothing_behind_at_length, each_mode()) {
  for (const char* const kind : {"protection", "advice", "hole", "overlay", "pipe"})
    check_changes_of_kind(kind, {200'000, MiB, MiB + 1, 2 * MiB, 9 * MiB, 64 * MiB});
}

// RDMA libraries round a buffer outwards to whole pages, which under glibc belong to that buffer alone.
void check_neighbours(const Door& door, std::size_t size, int advice) {
  std::vector<std::pair<char*, std::size_t>> neighbours;
  const auto add_neighbours = [&] {
    for (const std::size_t each : {40UL, 5000UL, size}) neighbours.emplace_back(static_cast<char*>(malloc(each)), each);
  };
  neighbours.reserve(6);
  add_neighbours();
  char* const buffer = static_cast<char*>(malloc(size));
  add_neighbours();
  for (const auto& [start, length] : neighbours) start[0] = start[length - 1] = 7;

  char *const first = page_floor(buffer), *const end = page_ceiling(buffer + size);
  CHECK_EQ(door.advise(first, static_cast<std::size_t>(end - first), advice), 0);
  const auto read_neighbours = [&] {
    for (const auto& [start, length] : neighbours) CHECK(start[0] == 7 && start[length - 1] == 7);
  };
  // The child's heap has to work too, so the advice must not have hidden the allocator's own records.
  const auto free_neighbours = [&] {
    read_neighbours();
    for (const auto& neighbour : neighbours) free(neighbour.first);
  };
  CHECK_EQ(ending_of(free_neighbours), "exit 0");
  free(buffer);
  CHECK_EQ(ending_of(read_neighbours), "exit 0");
  free_neighbours();
}

WATCHED_SCENARIO(advice_rounded_outwards_spares_the_neighbours, each_heap()) {
  fix_glibc_threshold();
  for (const std::size_t size : {128 * KiB, 256 * KiB, 1000'000UL, 3 * MiB + 100}) {
    const std::string name = std::to_string(size) + " bytes and ";
    check_case(name + "MADV_DONTFORK", [&] { check_neighbours(by_libc, size, MADV_DONTFORK); });
    check_case(name + "MADV_WIPEONFORK", [&] { check_neighbours(by_syscall, size, MADV_WIPEONFORK); });
  }
}

}  // namespace
}  // namespace test

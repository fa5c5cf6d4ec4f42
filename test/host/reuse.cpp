// A freed block comes back with no work for the kernel, and with none of what its last user did to its pages.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cstring>

#include "test/harness/kernel.hpp"
#include "test/harness/seccomp.hpp"

using namespace test;

namespace {

void forbid_calls_on_memory() {
  for (const auto call : {SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise, SYS_mprotect, SYS_msync, SYS_prctl})
    fake_result(call, kills);
}

char* first_whole_page(void* block) {
  return static_cast<char*>(block) + (-reinterpret_cast<std::uintptr_t>(block) % page_size);
}

}  // namespace

SCENARIO(reuse_makes_no_system_call, {"POLICY=auto", "POLICY=huge_first", "POLICY=normal_only"}) {
  const bool is_auto = option("POLICY") == "auto";
  for (const std::size_t size : {5 * KiB, 100 * KiB, 700 * KiB, 3 * MiB, 20 * MiB}) {
    for (const bool is_sparse : {false, true}) {
      // Auto asks the kernel about each dense mapping.
      if (is_auto && size > 8 * MiB && !is_sparse) continue;
      const auto use = [&] {
        free(std::memset(opaque(malloc(size)), 1, is_sparse ? 100 : size));
        if (!is_sparse) free(std::memset(opaque(calloc(size, 1)), 1, size));
      };
      const auto repeat = [&] {
        for (int i = 0; i < 4; ++i) use();
        forbid_calls_on_memory();
        for (int i = 0; i < 4; ++i) use();
        const long faults = page_faults();
        for (int i = 0; i < 10; ++i) use();
        syscall(SYS_exit_group, page_faults() - faults > 20);
      };
      CHECK_EQ(show(size) + ": " + show(in_child(repeat)), show(size) + ": 0");
    }
  }
}

SCENARIO(a_realloc_that_fits_makes_no_system_call, each_policy()) {
  std::vector<std::pair<char*, std::size_t>> blocks;
  for (const std::size_t size : {5 * KiB, 700 * KiB, 3 * MiB, 40 * MiB}) {
    char* const block = touched(size + 100);
    blocks.emplace_back(block, malloc_usable_size(block));
  }
  if (option("POLICY") == "off") return;
  forbid_calls_on_memory();
  for (const auto& [block, usable] : blocks) {
    for (std::size_t size = usable - 48; size <= usable; size += 8) CHECK(realloc(opaque(block), size) == block);
  }
}

SCENARIO(a_sparse_block_stays_sparse_as_it_grows, {"POLICY=auto"}) {
  for (int i = 0; i < 20; ++i) {
    char* block = static_cast<char*>(malloc(2 * MiB));
    opaque(malloc(MiB));
    for (std::size_t size = 2 * MiB; size < 64 * MiB; size *= 2) {
      fill(block + size - 5000, 5000, 3);
      block = static_cast<char*>(realloc(block, 2 * size));
      CHECK(is_filled(block + size - 5000, 5000, 3) && is_filled(block + 2 * MiB - 5000, 5000, 3));
    }
  }
  CHECK_LE(status_bytes("VmHWM"), 32 * MiB);
}

SCENARIO(untouched_blocks_stay_untouched_through_several_reallocs, {"POLICY=auto", "bare"}) {
  for (const std::size_t first : {256 * KiB, 4 * MiB}) {
    for (int i = 0; i < 100; ++i) {
      void* block = malloc(first);
      fill(block, 100);
      for (std::size_t size = 2 * first; size <= 32 * MiB; size *= 2) block = realloc(block, size);
      CHECK(is_filled(block, 100));
    }
  }
  CHECK_LE(status_bytes("VmHWM"), 32 * MiB);
}

SCENARIO(holes_are_refilled_without_faults_where_there_is_no_background_thread, {"POLICY=auto", "bare"}) {
  CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  std::vector<char*> blocks(4000);
  for (char*& block : blocks) block = touched(20'000);
  const long faults = page_faults();
  for (int round = 0; round < 5; ++round) {
    for (std::size_t i = 0; i < blocks.size(); i += 2) free(blocks[i]);
    for (std::size_t i = 0; i < blocks.size(); i += 2) blocks[i] = touched(20'000);
  }
  CHECK_LE(page_faults() - faults, 1000);
}

SCENARIO(a_read_only_block_can_shrink, {"POLICY=auto", "POLICY=huge_first"}) {
  for (const std::size_t size : {256 * KiB, 4 * MiB}) {
    void* block = valloc(size);
    fill(block, size);
    CHECK_EQ(mprotect(block, size, PROT_READ), 0);
    block = realloc(block, size / 2 + 100);
    CHECK(is_filled(block, size / 2));
    free(block);
    free(touched(size));
  }
}

SCENARIO(what_was_done_to_a_blocks_pages_ends_with_it, {"POLICY=auto", "POLICY=huge_first", "STATS=/dev/null"}) {
  const int file = memfd_create("data", 0);
  CHECK_EQ(ftruncate(file, page_size), 0);
  const std::array<std::function<bool(char*)>, 5> changes = {
      [](char* page) { return mprotect(page, page_size, PROT_NONE) == 0; },
      [](char* page) { return madvise(page, page_size, MADV_DONTFORK) == 0; },
      [](char* page) { return madvise(page, page_size, MADV_WIPEONFORK) == 0; },
      [](char* page) { return mlock(page, page_size) == 0; },
      [&](char* page) { return mmap(page, page_size, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == page; }};
  for (const std::size_t size : {40 * KiB, 256 * KiB, 3 * MiB, 12 * MiB, 40 * MiB}) {
    for (const auto& change : changes) {
      for (const bool shrinks_first : {false, true}) {
        char* const block = touched(size);
        CHECK(change(first_whole_page(block + size - 3 * page_size)));
        free(shrinks_first ? realloc(block, size / 2) : block);
        char* const next = static_cast<char*>(malloc(size));
        fill(next, size);
        CHECK_EQ(in_child([&] { CHECK(is_filled(next, size)); }), 0);
        CHECK_EQ(status_bytes("VmLck"), 0);
        free(next);
      }
    }
  }
}

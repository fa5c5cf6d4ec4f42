// Memory that the program has freed: it makes way for what comes next, and goes back when nothing does.
#include <malloc.h>
#include <sys/mman.h>

#include <cstring>
#include <latch>
#include <thread>

#include "test/host/background_naps.hpp"

using namespace test;

namespace {

// The last term is what this program has under glibc too, beside a burst.
constexpr std::size_t burst_bytes = 160 * MiB, allowance_bytes = burst_bytes / 10 + 32 * MiB + 5 * MiB;
constexpr std::array sizes_of_each_kind = {std::size_t{1000}, 64 * KiB, 4000 * KiB, 40 * MiB};

std::vector<char*> take_burst(std::size_t size, std::size_t touched_bytes) {
  std::vector<char*> blocks(burst_bytes / size);
  for (char*& block : blocks) block = static_cast<char*>(std::memset(opaque(malloc(size)), 1, touched_bytes));
  return blocks;
}

void burst(std::size_t size) {
  for (char* const block : take_burst(size, size)) free(opaque(block));
}

}  // namespace

SCENARIO(one_kind_of_block_makes_way_for_the_next, {"POLICY=auto", "POLICY=normal_only"}) {
  for (const std::size_t first : sizes_of_each_kind) {
    for (const std::size_t second : sizes_of_each_kind) {
      burst(first);
      burst(second);
    }
  }
  CHECK_LE(status_bytes("VmHWM"), burst_bytes + allowance_bytes);
}

SCENARIO(idle_workers_make_way_and_then_give_back, {"POLICY=auto"}) {
  for (const std::size_t size : sizes_of_each_kind) {
    std::latch is_done(1);
    std::thread([&is_done, size] {
      burst(size);
      is_done.count_down();
      pause();
    }).detach();
    is_done.wait();
  }
  CHECK_LE(status_bytes("VmHWM"), burst_bytes + allowance_bytes);
  burst(1000);
  CHECK(background_sees_to_it([] { return status_bytes("VmRSS") < 24 * MiB; }));
}

SCENARIO(a_daemon_keeps_no_freed_memory_through_fork_or_setuid, {"POLICY=auto"}) {
  burst(64 * KiB);
  CHECK_EQ(in_child([] { CHECK_LE(status_bytes("VmRSS"), 24 * MiB); }), 0);
  CHECK_EQ(setuid(getuid()), 0);
  CHECK_LE(status_bytes("VmRSS"), 24 * MiB);
}

SCENARIO(freed_memory_makes_way_for_the_programs_own_mappings, {"POLICY=auto", "POLICY=normal_only"}) {
  for (const std::size_t size : sizes_of_each_kind) {
    burst(size);
    void* const own = mmap(nullptr, burst_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(std::memset(own, 1, burst_bytes), burst_bytes);
  }
  CHECK_LE(status_bytes("VmHWM"), burst_bytes + allowance_bytes);
}

SCENARIO(used_pages_are_not_all_handed_to_sparse_blocks, {"POLICY=auto"}) {
  for (const std::size_t size : {200 * KiB, 3 * MiB, 10 * MiB}) {
    const auto dense_then_sparse = [&] {
      burst(size);
      take_burst(size, 100);
      malloc_trim(0);
      CHECK_LE(status_bytes("VmRSS"), allowance_bytes + 16 * MiB);
    };
    CHECK_EQ(in_child(dense_then_sparse), 0);
  }
}

SCENARIO(temporaries_do_not_hide_the_sparse_blocks_that_stay, {"POLICY=auto"}) {
  for (const std::size_t size : {100 * KiB, 2 * MiB, 6 * MiB}) {
    const auto alternate = [&] {
      for (std::size_t i = 0; i < 400; ++i) {
        void* const temporary = std::memset(opaque(malloc(size + i * 1000)), 1, 100);
        opaque(malloc(400 * KiB));
        free(temporary);
      }
      CHECK_LE(status_bytes("VmRSS"), 36 * MiB);
    };
    CHECK_EQ(in_child(alternate), 0);
  }
}

SCENARIO(blocks_take_little_more_than_their_size, {"POLICY=auto"}) {
  std::size_t total = 0;
  for (const std::size_t size : {1100UL, 4368UL, 16'400UL, 65'537UL, 1'100'000UL, 2'200'000UL}) {
    const std::size_t before = status_bytes("VmRSS");
    for (total = 0; total < 100 * MiB; total += size) touched(size);
    CHECK_LE(status_bytes("VmRSS") - before, total + total / 16 + 4 * MiB);
  }
}

SCENARIO(a_block_that_shrinks_gives_its_end_back, {"POLICY=auto", "POLICY=normal_only"}) {
  std::size_t total = 0;
  for (const auto& [size, kept] : {std::pair(2040 * KiB, 1100 * KiB), {12 * MiB - 8 * KiB, 10 * MiB + 8 * KiB}}) {
    for (const std::size_t end = total + burst_bytes; total < end; total += kept) opaque(realloc(touched(size), kept));
  }
  CHECK_LE(status_bytes("VmRSS"), total + total / 32 + 16 * MiB);
}

SCENARIO(discarded_pages_come_back_as_normal_ones, {"POLICY=auto"}) {
  for (const std::size_t size : {6 * MiB, 40 * MiB}) {
    for (char* const block : take_burst(size, size)) {
      char* const pages = block + (page_size - reinterpret_cast<std::uintptr_t>(block) % page_size);
      CHECK_EQ(madvise(pages, size - 8192, MADV_DONTNEED), 0);
      for (std::size_t at = 0; at < size; at += MiB) opaque(block)[at] = 1;
    }
  }
  CHECK_LE(status_bytes("VmRSS"), allowance_bytes);  // On huge pages they would take 320 MiB.
}

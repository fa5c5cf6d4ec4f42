// Settling without a GPU.
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdlib>
#include <cstring>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

std::size_t locked_bytes() { return status_bytes("VmLck"); }

}  // namespace

SCENARIO(lock_follows_the_fill_and_ends_with_the_block,
         {"POLICY=huge_first & SETTLE=lock", "POLICY=huge_first & RULES=size>=3M settle=lock",
          "SETTLE=lock & POLICY=normal_only"}) {
  need_thp();
  become_unprivileged(8 * MiB);
  CHECK(opaque(malloc(MiB)) != nullptr && locked_bytes() == 0);
  char* block = static_cast<char*>(opaque(malloc(3 * MiB)));
  CHECK(locked_bytes() == 4 * MiB && pages_around(block, 3 * MiB).resident_bytes == 0);
  rlimit limit{};
  CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == 8 * MiB);
  fill(block, 3 * MiB);
  const Pages pages = pages_around(block, 3 * MiB);
  CHECK(pages.locked_bytes >= 3 * MiB && pages.are_all_huge() == (option("POLICY") == "huge_first"));

  block = static_cast<char*>(realloc(block, 8 * MiB));
  CHECK(is_filled(block, 3 * MiB) && locked_bytes() == 8 * MiB);
  CHECK_EQ(in_child([&] { free(opaque(block)); }), 0);
  free(block);
  CHECK(locked_bytes() == 0 && limits().pin_used_bytes == 0);
}

SCENARIO(root_locks_past_the_limit, {"POLICY=huge_first & SETTLE=lock"}) {
  need("mlock", 100 * MiB);
  CHECK(opaque(malloc(100 * MiB)) != nullptr && locked_bytes() == 100 * MiB);
}

HELPER(past_the_locked_limit) {
  become_unprivileged(8 * MiB);
  void* const first = opaque(malloc(6 * MiB));
  for (int i = 0; i < 2; ++i) fill(malloc(4 * MiB), 4 * MiB);
  CHECK_EQ(locked_bytes(), 6 * MiB);
  free(first);
  CHECK(opaque(malloc(8 * MiB)) != nullptr && locked_bytes() == 8 * MiB);
}

SCENARIO(a_failed_lock_leaves_the_block_pageable_and_says_why, {"bare"}) {
  limit_locked_memory(8 * MiB);
  const Outcome outcome = run_helper("past_the_locked_limit", "POLICY=huge_first & SETTLE=lock & STATS=1");
  CHECK(outcome.status == 0 && split(outcome.err, "cannot lock").size() == 2);
  CHECK_HAS(
      outcome.err,
      "  settled: 0 B pinned, 14 MiB locked, 8 MiB left pageable\n    8 MiB not locked: over the locked-memory limit");
}

SCENARIO(settle_returns_what_it_achieved, {"POLICY=huge_first", "POLICY=off", "POLICY=huge_first & SETTLE=pin"}) {
  become_unprivileged(8 * MiB);
  char* const own =
      static_cast<char*>(mmap(nullptr, 20 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK_EQ(hugefirst_settle(own, 4 * MiB, HUGEFIRST_SETTLE_LOCK), HUGEFIRST_SETTLE_LOCK);
  CHECK_EQ(hugefirst_settle(own, 4 * MiB, HUGEFIRST_SETTLE_LOCK), HUGEFIRST_SETTLE_LOCK);
  CHECK(locked_bytes() == 4 * MiB && pages_around(own, 4 * MiB).resident_bytes == 0);
  const std::string warnings = standard_error_of([&] {
    CHECK_EQ(hugefirst_settle(own + 4 * MiB, 2 * MiB, HUGEFIRST_SETTLE_PIN), HUGEFIRST_SETTLE_LOCK);
    CHECK_EQ(hugefirst_settle(own + 8 * MiB, 4 * MiB, HUGEFIRST_SETTLE_PIN), HUGEFIRST_SETTLE_PAGEABLE);
  });
  CHECK(split(warnings, "\n").size() == 2 && locked_bytes() == 6 * MiB);
  CHECK_EQ(hugefirst_settle(own, 20 * MiB, HUGEFIRST_SETTLE_PAGEABLE), HUGEFIRST_SETTLE_PAGEABLE);
  CHECK_EQ(locked_bytes(), 0);

  munmap(own, 20 * MiB);
  CHECK_EQ(hugefirst_settle(own, MiB, HUGEFIRST_SETTLE_LOCK), -HUGEFIRST_ERROR_INVALID_ARGUMENT);
  char* const block = static_cast<char*>(malloc(6 * MiB));
  CHECK_EQ(hugefirst_settle(block, 0, HUGEFIRST_SETTLE_LOCK), -HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(hugefirst_settle(block, MiB, 3), -HUGEFIRST_ERROR_INVALID_ARGUMENT);
  if (option("POLICY") == "off") return;
  CHECK_EQ(hugefirst_settle(malloc(100), 100, HUGEFIRST_SETTLE_LOCK), HUGEFIRST_SETTLE_PAGEABLE);
  hugefirst_settling* settling = nullptr;
  CHECK_EQ(hugefirst_settle_async(block + 4 * MiB, MiB, HUGEFIRST_SETTLE_LOCK, &settling), HUGEFIRST_OK);
  CHECK(hugefirst_settle_wait(settling) == HUGEFIRST_SETTLE_LOCK && locked_bytes() == MiB);
  free(block);
  CHECK_EQ(locked_bytes(), 0);
}

SCENARIO(a_locked_block_can_still_be_discarded, {"SETTLE=lock", "bare"}) {
  char* const block = static_cast<char*>(std::memset(valloc(4 * MiB), 1, 4 * MiB));
  CHECK(madvise(block + MiB, MiB, MADV_DONTNEED) == 0 && is_zero(block + MiB, MiB));
}

HELPER(small_steps) {
  void* block = nullptr;
  for (std::size_t size = 3 * MiB; size < 5 * MiB; size += 4000) block = realloc(block, size);
  CHECK_EQ(locked_bytes(), 6 * MiB);
}

SCENARIO(a_growing_block_is_locked_and_counted_once, {"bare"}) {
  CHECK_HAS(run_helper("small_steps", "SETTLE=lock & STATS=1").err, "settled: 0 B pinned, 6 MiB locked, 0 B left");
}

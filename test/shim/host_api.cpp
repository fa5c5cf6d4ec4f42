// The interface for programs that know us, on the host.
#include <sys/resource.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

// After api.hpp, which makes the interface weak.
#include <hugefirst/hugefirst.hpp>

using namespace test;

namespace {

bool is_huge(void* block, std::size_t size) { return pages_around(std::memset(block, 1, size), size).are_all_huge(); }

}  // namespace

SCENARIO(an_explicit_policy_beats_the_environment_and_rules,
         {"", "POLICY=huge_only", "POLICY=normal_only", "RULES=policy=normal_only"}) {
  need_thp();
  for (const std::size_t size : {100UL, 100UL, 3 * MiB, 3 * MiB}) {
    for (const std::uint32_t policy : {HUGEFIRST_HUGE_ONLY, HUGEFIRST_NORMAL_ONLY, HUGEFIRST_HUGE_FIRST}) {
      void* const block = allocate(HUGEFIRST_HOST, size, policy);
      const bool should_be_huge = policy == HUGEFIRST_HUGE_ONLY || (policy == HUGEFIRST_HUGE_FIRST && size > MiB);
      CHECK_EQ(is_huge(block, size), should_be_huge);
      const hugefirst_block_info info = describe(HUGEFIRST_HOST, block);
      CHECK(info.size >= size && info.device == -1);
      CHECK_EQ(info.policy, size > MiB ? policy : std::uint32_t{HUGEFIRST_DEFAULT_POLICY});
      CHECK_EQ(info.flags, should_be_huge ? HUGEFIRST_BLOCK_HUGE : 0);
      if (info.is_measured != 0)
        CHECK(info.resident_bytes == info.size && info.huge_bytes == (should_be_huge ? info.size : 0));
      policy == HUGEFIRST_HUGE_ONLY ? free(block) : CHECK_EQ(hugefirst_free(HUGEFIRST_HOST, block), HUGEFIRST_OK);
    }
  }
}

SCENARIO(a_scope_is_for_one_thread_and_nests, {"POLICY=huge_first"}) {
  need_thp();
  {
    const hugefirst::ScopedPolicy outer(HUGEFIRST_HUGE_ONLY);
    CHECK(is_huge(malloc(100), 100));
    {
      const hugefirst::ScopedPolicy inner(HUGEFIRST_NORMAL_ONLY);
      CHECK(!is_huge(malloc(4 * MiB), 4 * MiB));
      std::thread([] { CHECK(is_huge(malloc(4 * MiB), 4 * MiB) && !is_huge(malloc(100), 100)); }).join();
    }
    CHECK(is_huge(new char[100], 100));
  }
  CHECK(!is_huge(malloc(100), 100));
}

SCENARIO(a_threads_policy_costs_nothing_once_the_thread_has_gone, {""}) {
#ifndef __x86_64__
  skip("it counts instructions by x86-64's trap flag");
#else
  static volatile long steps = 0;
  signal(SIGTRAP, [](int) { steps = steps + 1; });
  // The trap flag raises the signal after each instruction. The least of many tries leaves refills out.
  const auto instructions = [] {
    long least = LONG_MAX;
    for (int i = 0; i < 50; ++i) {
      steps = 0;
      asm volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory", "cc");
      free(opaque(malloc(64)));
      asm volatile("pushfq; andq $~0x100, (%%rsp); popfq" ::: "memory", "cc");
      least = std::min(least, +steps);
    }
    return least;
  };
  const long before = instructions();
  std::jthread([&] {
    CHECK_EQ(hugefirst_set_thread_policy(HUGEFIRST_HOST, HUGEFIRST_NORMAL_ONLY, nullptr), HUGEFIRST_OK);
    CHECK_LE(before + 20, instructions());
  }).join();
  CHECK_LE(instructions(), before + 5);
#endif
}

SCENARIO(huge_only_is_refused_where_the_host_is_left_alone, {"POLICY=off"}) {
  void* address = nullptr;
  for (const std::size_t size : {100UL, 64 * MiB})
    CHECK_EQ(hugefirst_allocate(HUGEFIRST_HOST, size, 0, HUGEFIRST_HUGE_ONLY, &address), HUGEFIRST_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_HOST, 64 * MiB, 0, HUGEFIRST_HUGE_FIRST, &address), HUGEFIRST_OK);
}

SCENARIO(the_memory_resource_serves_containers, {""}) {
  need_thp();
  hugefirst::MemoryResource huge(HUGEFIRST_HUGE_ONLY), normal(HUGEFIRST_NORMAL_ONLY);
  std::pmr::vector<char> small(100, &huge), large(4 * MiB, &normal);
  CHECK(is_huge(small.data(), small.size()) && !is_huge(large.data(), large.size()));
  CHECK(is_aligned(normal.allocate(10, 4096), 4096));
  CHECK(huge != normal && huge == hugefirst::MemoryResource(HUGEFIRST_HUGE_ONLY));
  try {
    large.reserve(std::size_t{1} << 50U);
    CHECK(false);
  } catch (const std::bad_alloc&) {
    CHECK_EQ(statistics(HUGEFIRST_HOST).failures, 1);
  }
}

SCENARIO(bad_arguments_get_errors, {""}) {
  void* address = &address;
  CHECK_EQ(hugefirst_allocate(3, 100, 0, 0, &address), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK(address == nullptr);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_HOST, 100, 24, 0, &address), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_HOST, 100, 0, 6, &address), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_HOST, 100, 0, HUGEFIRST_OFF, &address), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_HOST, SIZE_MAX, 0, 0, &address), HUGEFIRST_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(hugefirst_set_thread_policy(HUGEFIRST_HOST, 0x200, nullptr), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(hugefirst_free(HUGEFIRST_HOST, &address), HUGEFIRST_ERROR_UNKNOWN_BLOCK);
  CHECK_EQ(hugefirst_free(HUGEFIRST_HOST, static_cast<char*>(malloc(4 * MiB)) + 64), HUGEFIRST_ERROR_UNKNOWN_BLOCK);
  CHECK_EQ(hugefirst_read_statistics(HUGEFIRST_HOST, nullptr, 8), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(std::string(hugefirst_error_text(-1)), "unknown error");
}

SCENARIO(older_and_newer_structs_are_both_filled, {"POLICY=huge_first"}) {
  free(opaque(malloc(2 * MiB)));
  std::vector<std::uint64_t> words(100, 7);
  auto* const as_struct = reinterpret_cast<hugefirst_statistics*>(words.data());
  CHECK_EQ(hugefirst_read_statistics(HUGEFIRST_HOST, as_struct, 16), HUGEFIRST_OK);
  CHECK(words[0] == 1 && words[1] == 2 * MiB && words[2] == 7);
  CHECK_EQ(hugefirst_read_statistics(HUGEFIRST_HOST, as_struct, 99 * sizeof words[0]), HUGEFIRST_OK);
  CHECK(words[98] == 0 && words[99] == 7);
}

SCENARIO(small_blocks_are_counted_across_threads_when_asked,
         {"STATS=/dev/null", "STATS=/dev/null & POLICY=huge_only", "STATS=/dev/null & POLICY=off"}) {
  std::vector<void*> blocks(10'000);
  const hugefirst_statistics before = statistics(HUGEFIRST_HOST);
  std::thread([&] { std::ranges::generate(blocks, [] { return malloc(1024); }); }).join();
  std::thread([&] { std::ranges::for_each(blocks, free); }).join();
  const hugefirst_statistics after = statistics(HUGEFIRST_HOST);
  CHECK(after.allocations - before.allocations >= 10'000 && after.allocations - before.allocations <= 10'010);
  CHECK(after.peak_bytes >= before.live_bytes + 9900 * KiB && after.peak_bytes <= before.live_bytes + 10'200 * KiB);
  CHECK_LE(after.live_bytes, before.live_bytes + 4 * KiB);
}

SCENARIO(the_limits_query_tells_of_the_host, {""}) {
  const rlimit locked{64 * KiB, 64 * KiB};
  CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &locked), 0);
  const hugefirst_limits found = limits();
  CHECK_EQ(found.host_page_bytes, sysconf(_SC_PAGESIZE));
  CHECK(found.host_huge_page_bytes == 2 * MiB && found.locked_limit_bytes == 64 * KiB);
  CHECK(found.host_limit_bytes == HUGEFIRST_UNLIMITED && found.device_total_bytes == 0);
}

SCENARIO(a_linked_program_needs_no_preload, {"bare"}) {
  need_thp();
  const Outcome outcome = run({built("test/explicit_policy")}, "bare");
  CHECK_EQ(outcome.out + outcome.err, "huge pages: yes; 1 of 1 requests got them\n");
}

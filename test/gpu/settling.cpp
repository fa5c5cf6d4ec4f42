// hugefirst_settle with a device.
#include <sys/mman.h>

#include <cstdlib>

#include "test/gpu/gpu.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

SCENARIO(settle_moves_a_range_between_its_three_states,
         {"POLICY=huge_first", "POLICY=huge_first & SETTLE=pin", "POLICY=huge_first & SETTLE=lock"}) {
  use_device();
  char* const block = static_cast<char*>(malloc(4 * MiB));
  fill(block, 4 * MiB);
  for (const int action : {2, 2, 1, 2, 0, 1, 0, 2}) {
    CHECK_EQ(hugefirst_settle(block, 4 * MiB, static_cast<std::uint32_t>(action)), action);
    CHECK_EQ(is_page_locked(block), action == HUGEFIRST_SETTLE_PIN);
    CHECK_EQ(status_bytes("VmLck"), action == HUGEFIRST_SETTLE_LOCK ? 4 * MiB : 0);
    CHECK_EQ(limits().pin_used_bytes, action == HUGEFIRST_SETTLE_PIN ? 4 * MiB : 0);
  }
  CHECK_EQ(attribute<CUmemorytype>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, as_address(block)), CU_MEMORYTYPE_HOST);
  CHECK(is_filled(block, 4 * MiB) && statistics(HUGEFIRST_PINNED).peak_bytes == 4 * MiB);
  CU(cuMemHostUnregister(block));
  CHECK_EQ(limits().pin_used_bytes, 0);
  CHECK_EQ(hugefirst_settle(pinned_block(4 * MiB), 4 * MiB, HUGEFIRST_SETTLE_PIN), HUGEFIRST_SETTLE_PIN);
}

SCENARIO(banks_are_pinned_in_the_background_and_outlive_the_free, {"POLICY=huge_first"}) {
  use_device();
  constexpr std::size_t bank = 3 * MiB;
  char* const block = static_cast<char*>(malloc(4 * bank));
  std::vector<hugefirst_settling*> settlings(4);
  for (std::size_t i = 0; i < settlings.size(); ++i) {
    fill(block + i * bank, bank);
    CHECK_EQ(hugefirst_settle_async(block + i * bank, bank, HUGEFIRST_SETTLE_PIN, &settlings[i]), HUGEFIRST_OK);
  }
  for (hugefirst_settling* const settling : settlings) CHECK_EQ(hugefirst_settle_wait(settling), HUGEFIRST_SETTLE_PIN);

  const long calls = is_test_driver() ? fake_cuda_calls("*") : 0;
  free(opaque(block));
  CHECK(opaque(malloc(4 * bank)) != block);
  if (is_test_driver()) CHECK_EQ(fake_cuda_calls("*"), calls);
  CHECK(is_page_locked(block + 3 * bank) && limits().pin_used_bytes == 4 * bank);
  make_a_call_that_waits();
  CHECK(!is_page_locked(block) && !is_page_locked(block + 3 * bank) && limits().pin_used_bytes == 0);
  CHECK(opaque(malloc(4 * bank)) == block);
}

SCENARIO(a_pin_past_the_budget_becomes_a_lock_until_there_is_room, {"POLICY=huge_first & PIN_LIMIT=6M"}) {
  use_device();
  become_unprivileged(8 * MiB);
  void *const first = malloc(4 * MiB), *const second = malloc(4 * MiB);
  CHECK_EQ(hugefirst_settle(first, 4 * MiB, HUGEFIRST_SETTLE_PIN), HUGEFIRST_SETTLE_PIN);
  const std::string message = standard_error_of([&] {
    for (int i = 0; i < 2; ++i)
      CHECK_EQ(hugefirst_settle(second, 4 * MiB, HUGEFIRST_SETTLE_PIN), HUGEFIRST_SETTLE_LOCK);
  });
  CHECK_EQ(message,
           "hugefirst: cannot pin 4 MiB, so it is locked instead: it would pass the pin limit (HUGEFIRST_PIN_LIMIT)\n");
  CHECK(status_bytes("VmLck") == 4 * MiB && limits().pin_used_bytes == 4 * MiB);
  free(first);
  CHECK_EQ(hugefirst_settle(second, 4 * MiB, HUGEFIRST_SETTLE_PIN), HUGEFIRST_SETTLE_PIN);
}

SCENARIO(settling_alone_pins_at_most_a_quarter, {""}) {
  use_device();
  const std::size_t size = limits().host_total_bytes / 4 + 4 * MiB;
  CHECK_EQ(limits().pin_limit_bytes, limits().host_total_bytes / 4);
  void* const own = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK_HAS(
      standard_error_of([&] { CHECK(hugefirst_settle(own, size, HUGEFIRST_SETTLE_PIN) != HUGEFIRST_SETTLE_PIN); }),
      "pin limit");
}

SCENARIO(the_loader_benchmark_loads_the_same_three_ways, {"bare"}) {
  use_device();
  const Outcome outcome = run({built("test/loader"), "32"}, "");
  CHECK(outcome.status == 0 && outcome.err.empty());
  CHECK_EQ(split(outcome.out, "intact").size(), 4);
}

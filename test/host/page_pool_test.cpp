#include "host/pages/page_pool.hpp"

#include <random>

#include "host/common/host_limit.hpp"
#include "os/machine.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/regions.hpp"

using namespace hf;

namespace {

struct EmptyPool {
  ~EmptyPool() { page_pool::purge(unlimited); }

  static char* charged(std::size_t bytes) {
    REQUIRE(host_budget.charge(bytes));
    return test::map_granules(bytes);
  }

  static char* put(std::size_t bytes, Backing backing = Backing::normal) {
    char* const start = charged(bytes);
    page_pool::put({start, bytes, backing});
    return start;
  }
};

}  // namespace

TEST_CASE_METHOD(EmptyPool, "the pool gives the smallest run that fits, or the largest in part") {
  char *const small = put(4 * MiB), *const large = put(16 * MiB), *const middle = put(8 * MiB);
  CHECK(page_pool::take_whole(Backing::normal, 18 * MiB).length == 0);
  CHECK(page_pool::take_whole(Backing::thp, 2 * MiB).length == 0);
  CHECK(to_number(page_pool::take_whole(Backing::normal, 6 * MiB).start) == to_number(middle));
  CHECK(to_number(page_pool::take_whole(Backing::normal, 4 * MiB).start) == to_number(small));
  const page_pool::Run part = page_pool::take_part(Backing::normal, 64 * MiB);
  CHECK((part.start == large && part.length == 16 * MiB));
  CHECK(page_pool::held_bytes() == 2 * MiB);
}

TEST_CASE_METHOD(EmptyPool, "the pool joins neighbours of one kind") {
  char* const start = charged(8 * MiB);
  page_pool::put({start, 2 * MiB});
  page_pool::put({start + 4 * MiB, 2 * MiB});
  page_pool::put({start + 6 * MiB, 2 * MiB, Backing::thp});
  page_pool::put({start + 2 * MiB, 2 * MiB});
  const page_pool::Run joined = page_pool::take_part(Backing::normal, unlimited);
  CHECK((joined.start == start && joined.length == 6 * MiB));
}

TEST_CASE_METHOD(EmptyPool, "a purge unmaps the oldest pages and refunds them") {
  char *const older = put(4 * MiB), *const newer = put(4 * MiB);
  const std::size_t used = host_budget.used_bytes();
  CHECK(page_pool::purge(6 * MiB) == 6 * MiB);
  CHECK((!os::is_mapped(older, page_bytes) && !os::is_mapped(newer, page_bytes)));
  CHECK(os::is_mapped(newer + 2 * MiB, 2 * MiB));
  CHECK(host_budget.used_bytes() == used - 6 * MiB);
}

TEST_CASE_METHOD(EmptyPool, "only what lay in the pool all the time is unneeded") {
  put(16 * MiB);
  page_pool::purge_unneeded();
  CHECK(page_pool::held_bytes() == 16 * MiB);
  page_pool::put(page_pool::take_whole(Backing::normal, 6 * MiB));
  page_pool::purge_unneeded();
  CHECK(page_pool::held_bytes() == 6 * MiB);
  page_pool::purge_unneeded();
  CHECK(page_pool::held_bytes() == 0);
}

TEST_CASE_METHOD(EmptyPool, "the pool stays within its bound") {
  const std::size_t bound = std::min(GiB, machine::memory_bytes() / 16);
  CHECK(!os::is_mapped(put(GiB + 2 * MiB), page_bytes));
  for (int i = 0; i < 40; ++i) put(32 * MiB);
  CHECK((page_pool::held_bytes() <= bound && page_pool::held_bytes() + 2 * MiB > bound));
}

TEST_CASE_METHOD(EmptyPool, "the pool neither loses a granule nor gives one twice") {
  std::mt19937 random(1);
  constexpr std::size_t granules = 32;
  char* const start = charged(granules * 2 * MiB);
  std::vector<bool> is_pooled(granules);
  for (int step = 0; step < 2000; ++step) {
    const std::size_t index = random() % granules, length = (1 + random() % 4) * 2 * MiB;
    if (!is_pooled[index]) {
      page_pool::put({start + index * 2 * MiB, 2 * MiB});
      is_pooled[index] = true;
      continue;
    }
    const page_pool::Run run = (step % 2 == 0 ? page_pool::take_whole : page_pool::take_part)(
        Backing::normal, length, page_pool::Owner::anybody);
    REQUIRE(run.length <= length);
    for (std::size_t done = 0; done < run.length; done += 2 * MiB) {
      const std::size_t taken = (to_number(run.start) - to_number(start) + done) / (2 * MiB);
      REQUIRE(is_pooled.at(taken));
      is_pooled[taken] = false;
    }
    REQUIRE(page_pool::held_bytes() == static_cast<std::size_t>(std::ranges::count(is_pooled, true)) * 2 * MiB);
  }
}

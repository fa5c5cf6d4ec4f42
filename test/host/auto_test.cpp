// The decisions of auto. The tests say what the program has written and what time it is, and ask the kernel what was
// advised.
#include <set>

#include "host/auto/auto_blocks.hpp"
#include "host/auto/schedule.hpp"
#include "host/auto/trust.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/regions.hpp"

using namespace hf;
using namespace std::chrono_literals;
using density::Contents;
using test::advised_huge_bytes;

namespace {

// By page number. A page that was only read, or filled with zeros, is resident and has no data.
std::set<std::uintptr_t> resident_pages, data_pages;

std::size_t count_in(const std::set<std::uintptr_t>& pages, const void* start, std::size_t length) {
  return static_cast<std::size_t>(std::distance(pages.lower_bound(to_number(start) / page_bytes),
                                                pages.lower_bound((to_number(start) + length) / page_bytes)));
}

const density::Probe imagined = {
    [](const void* start, std::size_t length) noexcept { return count_in(resident_pages, start, length) * page_bytes; },
    [](Span span, std::uint64_t) noexcept {
      return count_in(data_pages, span.data(), span.size()) * page_bytes * density::data_samples / span.size();
    }};

enum class Data : bool { zeros, other };

void imagine_written(const char* start, std::size_t length, Data data = Data::other, std::size_t step = page_bytes) {
  for (std::size_t done = 0; done < length; done += step) {
    resident_pages.insert(to_number(start + done) / page_bytes);
    if (data == Data::other) data_pages.insert(to_number(start + done) / page_bytes);
  }
}

void look_until_still(fills::Look how = fills::Look::quick) {
  while (fills::look(how, imagined) == fills::Seen::progress) {
  }
}

struct UnderAuto {
  static inline sites::Key last_site = 0;
  sites::Key site = ++last_site;

  ~UnderAuto() {
    fills::forget_all();
    resident_pages.clear();
    data_pages.clear();
  }

  char* allocate(std::size_t size, Contents contents = Contents::unknown) const {
    char* const block = test::map_granules(round_up(size, huge_page_bytes));
    const auto_blocks::Guess guess = auto_blocks::guess(site, size, contents, imagined);
    Granule& granule = *page_map::find_or_add(block);
    granule.size = size;
    auto_blocks::begin(block, granule, guess, 0, auto_blocks::Origin::fresh);
    return block;
  }

  static std::optional<Backing> release(char* block) {
    const Granule& granule = page_map::at(block);
    const auto pool = auto_blocks::end(block, granule, imagined);
    auto_blocks::uncount(granule.size, granule.overhangs, granule.is_trusted);
    return pool;
  }
};

}  // namespace

TEST_CASE_METHOD(UnderAuto, "dense means nine tenths, and for calloc with data") {
  const char* const block = test::map_granules(10 * MiB);
  imagine_written(block, 9 * MiB - page_bytes, Data::zeros);
  CHECK(!imagined.is_dense(block, 10 * MiB, Contents::unknown));
  imagine_written(block, 9 * MiB, Data::zeros);
  CHECK(imagined.is_dense(block, 10 * MiB, Contents::unknown));
  CHECK((!imagined.is_dense(block, 10 * MiB, Contents::zeros) && !imagined.shows_data(block, 10 * MiB)));
  imagine_written(block, 9 * MiB);
  CHECK((imagined.is_dense(block, 10 * MiB, Contents::zeros) && imagined.shows_data(block, 10 * MiB)));
}

TEST_CASE_METHOD(UnderAuto, "a heap is lent huge pages while they are used, and wastes a bounded amount") {
  constexpr std::size_t size = MiB;
  char* const heap = test::map_granules(400 * MiB);
  Trust trust;
  trust.grant_allowance();
  std::size_t used = 0;
  bool is_on_trial = false;
  // Returns how many of the blocks it allowed huge pages.
  const auto grow = [&](std::size_t blocks, std::size_t written_bytes) {
    std::size_t huge = 0;
    for (; blocks-- > 0; used += size) {
      const bool is_due = trust.is_due(used + size);
      if (is_due && is_on_trial) trust.judge(Trust::Block::stays, used, imagined);
      const bool is_huge = trust.allows_huge_pages(size, used);
      if (is_due) is_on_trial = trust.begin({Span::of(heap + used, size), true, is_huge}, used + size, imagined);
      if (is_huge) imagine_written(heap + used, size, Data::zeros);
      imagine_written(heap + used, written_bytes);
      huge += is_huge ? 1 : 0;
    }
    return huge;
  };
  CHECK(grow(100, size) == 100);
  CHECK(grow(100, page_bytes) <= 12 + 10 + 10);
  trust.note_use(used = 0);
  resident_pages.clear();
  data_pages.clear();
  is_on_trial = false;
  CHECK(grow(100, size / 4 * 3) == 0);
  CHECK(grow(100, size) >= 85);
}

TEST_CASE_METHOD(UnderAuto, "a window opens ahead of a writer, follows it, and stops with it") {
  char* const block = allocate(256 * MiB);
  imagine_written(block, MiB);
  look_until_still();
  CHECK(advised_huge_bytes(block, 256 * MiB) == 0);
  imagine_written(block, 2 * MiB);
  look_until_still();
  CHECK(advised_huge_bytes(block, 256 * MiB) == 24 * MiB);
  CHECK(advised_huge_bytes(block + 2 * MiB, 24 * MiB) == 24 * MiB);
  for (std::size_t filled = 2 * MiB; filled < 100 * MiB; filled += 2 * MiB) {
    imagine_written(block + filled, 2 * MiB);
    look_until_still();
  }
  CHECK(advised_huge_bytes(block, 100 * MiB) == 98 * MiB);
  CHECK(advised_huge_bytes(block + 100 * MiB, 156 * MiB) <= (24 + 10) * MiB);
}

TEST_CASE_METHOD(UnderAuto, "a writer of zeros moves the window only at its end") {
  char* const block = allocate(128 * MiB);
  for (const auto& [filled, advised] : {std::pair(2 * MiB, 24 * MiB), {26 * MiB, 24 * MiB}, {28 * MiB, 50 * MiB}}) {
    imagine_written(block, filled, Data::zeros);
    look_until_still();
    CHECK(advised_huge_bytes(block, 128 * MiB) == advised);
  }
}

TEST_CASE_METHOD(UnderAuto, "writers are found at the end and, by a thorough look, in the middle") {
  char* const block = allocate(256 * MiB);
  imagine_written(block + 100 * MiB, 2 * MiB);
  imagine_written(block + 252 * MiB, 4 * MiB);
  look_until_still();
  CHECK(advised_huge_bytes(block, 256 * MiB) == 6 * MiB);
  CHECK(advised_huge_bytes(block + 246 * MiB, 6 * MiB) == 6 * MiB);
  look_until_still(fills::Look::thorough);
  CHECK(advised_huge_bytes(block + 100 * MiB, 100 * MiB) == 24 * MiB);
}

TEST_CASE_METHOD(UnderAuto, "a sparse or freed block gets no huge page") {
  char *const sparse = allocate(64 * MiB), *const freed = allocate(64 * MiB);
  imagine_written(sparse, 64 * MiB, Data::other, 2 * page_bytes);
  CHECK(release(freed) == std::nullopt);
  imagine_written(freed, 2 * MiB);
  look_until_still(fills::Look::thorough);
  CHECK(advised_huge_bytes(sparse, 64 * MiB) + advised_huge_bytes(freed, 64 * MiB) == 0);
}

TEST_CASE_METHOD(UnderAuto, "a site is trusted for as many blocks as it has filled") {
  char* const first = allocate(4 * MiB);
  CHECK(advised_huge_bytes(first, 4 * MiB) == 0);
  imagine_written(first, 4 * MiB);
  CHECK(release(first) == Backing::mixed);
  CHECK(advised_huge_bytes(allocate(64 * MiB), 64 * MiB) == 0);
  CHECK(advised_huge_bytes(allocate(4 * MiB), 4 * MiB) == 4 * MiB);
  char* const unproven = allocate(4 * MiB);
  CHECK(advised_huge_bytes(unproven, 4 * MiB) == 0);
  CHECK(release(unproven) == Backing::normal);
  CHECK(!sites::spend_trust(site, 4 * MiB));
}

TEST_CASE_METHOD(UnderAuto, "a site that frees nothing is judged by its last block") {
  for (int i = 0; i < 5; ++i) {
    char* const block = allocate(4 * MiB);
    CHECK(advised_huge_bytes(block, 4 * MiB) == (i == 0 ? 0 : 4 * MiB));
    imagine_written(block, 4 * MiB);
  }
}

TEST_CASE("the helper naps longer as news grow old") {
  helper::Schedule schedule(0s);
  CHECK(schedule.nap(0s, 0s, true) == 30us);
  CHECK(schedule.nap(0s, 1ms, true) == 4ms);
  CHECK(schedule.nap(0s, 0s, false) == 100ms);
  CHECK(schedule.nap(8ms, 0s, true) == 1ms);
  CHECK(schedule.nap(5s, 0s, true) == 100ms);
  schedule.note_fault(5s);
  CHECK(schedule.nap(5s, 0s, true) == 2ms);
}

TEST_CASE("the helper searches only after faults, purges every two seconds and ends after ten") {
  helper::Schedule schedule(0s);
  CHECK(schedule.next_look(1s) == fills::Look::quick);
  schedule.note_fault(1s);
  CHECK(schedule.next_look(1s) == fills::Look::thorough);
  schedule.note_fault(1001ms);
  CHECK(schedule.next_look(1001ms) == fills::Look::quick);
  CHECK(!schedule.takes_turn_to_purge(2s));
  CHECK((schedule.takes_turn_to_purge(2001ms) && !schedule.takes_turn_to_purge(4s)));
  CHECK((!schedule.has_been_idle(10s, false) && schedule.has_been_idle(11s, false)));
  CHECK(!schedule.has_been_idle(11s, true));
}

TEST_CASE("the helper mends huge pages soon after a fork, and more rarely while the child lives") {
  helper::Schedule schedule(0s);
  schedule.note_fork(20s);
  CHECK(
      (!schedule.is_time_to_mend(20100ms) && schedule.is_time_to_mend(20250ms) && !schedule.has_been_idle(21s, false)));
  schedule.note_mending(21s, 1ms, true);
  CHECK((!schedule.is_time_to_mend(21400ms) && schedule.is_time_to_mend(21500ms)));
  schedule.note_mending(22s, 100ms, true);
  CHECK(!schedule.is_time_to_mend(26s));
  schedule.note_mending(27s, 1ms, false);
  CHECK((!schedule.is_time_to_mend(100s) && schedule.has_been_idle(27s, false)));
}

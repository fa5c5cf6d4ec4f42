// The parts of the density engine that need no process of their own.
#include <cstring>
#include <random>
#include <set>

#include "host/background/schedule.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/probe.hpp"
#include "os/memory.hpp"
#include "test/harness/catch.hpp"

using namespace hf;
using namespace std::chrono_literals;

namespace {

struct OldPages {
  OldPages() { std::memset(span.data(), 7, span.size()); }
  OldPages(const OldPages&) = delete;
  OldPages& operator=(const OldPages&) = delete;
  ~OldPages() {
    density::charges::forget(span);
    os::unmap(span.data(), span.size());
  }

  void check_all() const {
    for (std::uintptr_t at = span.start; at < span.end; at += huge_page_bytes)
      density::charges::check(at, 1s, density::charges::Check::always);
  }

  Span span = Span::of(os::map_aligned(128 * MiB, huge_page_bytes, PROT_READ | PROT_WRITE), 128 * MiB);
};

}  // namespace

TEST_CASE("a set of granules agrees with a model") {
  static constinit GranuleSet set{};
  std::set<std::uintptr_t> model;
  std::mt19937_64 random(1);
  const auto any = [&] {
    return (1 + random() % 3 * 2'097'151 + random() % 2 * 32'700 + random() % 200) * huge_page_bytes;
  };
  for (int step = 0; step < 3000; ++step) {
    const std::uintptr_t granule = any(), inside = granule + random() % huge_page_bytes;
    if (random() % 2 == 0) {
      REQUIRE(set.add(inside));
      model.insert(granule);
    } else {
      REQUIRE(set.remove(inside) == (model.erase(granule) == 1));
    }
    const auto [start, end] = std::minmax({any(), any()});
    std::vector<std::uintptr_t> seen;
    set.for_each_in({start, end}, [&](std::uintptr_t each) { seen.push_back(each); });
    REQUIRE(std::equal(seen.begin(), seen.end(), model.lower_bound(start), model.lower_bound(end)));
  }
}

TEST_CASE("the points in a part of a granule are those whose places lie in it") {
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const density::probe::Layout layout{GiB, static_cast<std::uint16_t>(random())};
    const std::uintptr_t start = GiB + random() % huge_page_bytes / 64 * 64;
    const Span part = granule_at(GiB) & Span{start, start + (random() % huge_page_bytes >> random() % 8)};
    unsigned expected = 0;
    for (unsigned point = 0; point < 8; ++point)
      expected |= (layout.place(point) & part).size() == layout.place(point).size() ? 1U << point : 0;
    REQUIRE(layout.points_in(part) == expected);
  }
}

TEST_CASE("reused pages stay charged as far as they stay unused, whatever the stride") {
  for (const std::size_t stride : {16 * KiB, 256 * KiB, 2 * MiB, 40'000UL}) {
    const OldPages old;
    const std::size_t before = density::charges::bytes();
    density::charges::reuse(old.span, {}, density::charges::Contents::resident);
    old.check_all();
    CHECK(density::charges::bytes() - before == old.span.size());
    for (std::size_t at = 0; at + stride <= old.span.size(); at += stride)
      std::memset(old.span.data() + at, 0, stride / 4 * 3);
    old.check_all();
    CAPTURE(stride);
    CHECK((density::charges::bytes() - before > 24 * MiB && density::charges::bytes() - before < 40 * MiB));
    CHECK(density::charges::release(old.span) != 0);
    CHECK(density::charges::bytes() == before);
  }
}

TEST_CASE("a job's processes together keep to its margin, and to half of what is left") {
  using density::budget::cap_for;
  CHECK(cap_for({}, GiB) == unlimited);
  CHECK(cap_for({960 * MiB, 500 * MiB}, 500 * MiB) == 64 * MiB);
  CHECK(cap_for({960 * MiB, 500 * MiB}, 125 * MiB) == 16 * MiB);
  CHECK(cap_for({960 * MiB, 950 * MiB}, 950 * MiB) == 5 * MiB);
  CHECK(cap_for({960 * MiB, GiB}, GiB) == 0);
  // Far from the limit, a small process is not held to its share.
  CHECK(cap_for({64 * GiB, 15 * GiB}, MiB) >= 3 * GiB);
}

TEST_CASE("the background thread looks less often as news grow old, and rests in proportion to its work") {
  background::Schedule schedule(0s);
  schedule.note_collapsing(5s, 0s, false, true);
  const auto nap_after = [&](std::chrono::nanoseconds now, std::chrono::nanoseconds busy, bool has_faults,
                             bool has_advised) {
    schedule.note_look(now, busy, has_faults, has_advised);
    return schedule.nap(now);
  };
  CHECK(nap_after(0s, 0s, true, true) == 100us);
  CHECK(nap_after(1ms, 1ms, true, true) == 2ms);
  CHECK(nap_after(1s, 0s, true, false) == 2ms);
  CHECK(nap_after(1s, 1ms, true, false) == 40ms);
  CHECK(nap_after(4s, 0s, false, false) == 100ms);
  schedule.note_news(4001ms);
  CHECK(schedule.nap(4001ms) == 100us);
}

TEST_CASE("the background thread purges every two seconds and ends after ten") {
  background::Schedule schedule(0s);
  CHECK(!schedule.takes_turn_to_purge(2s));
  CHECK((schedule.takes_turn_to_purge(2001ms) && !schedule.takes_turn_to_purge(4s)));
  CHECK((!schedule.has_been_idle(10s) && schedule.has_been_idle(11s)));
}

TEST_CASE("freed memory goes back sooner while the program sleeps, and the more there is the later") {
  background::Schedule schedule(0s);
  CHECK(!schedule.has_slept(1s, 1s, 10 * MiB));
  CHECK(!schedule.has_slept(1010ms, 1s, 10 * MiB));
  CHECK(!schedule.has_slept(1030ms, 1s, GiB));
  CHECK(schedule.has_slept(1040ms, 1s, 10 * MiB));
  CHECK(!schedule.has_slept(1050ms, 1005ms, 10 * MiB));
}

TEST_CASE("huge pages are joined soon after a fork, and more rarely while the child lives") {
  background::Schedule schedule(0s);
  schedule.note_fork(20s);
  CHECK((!schedule.is_time_to_collapse(20100ms) && schedule.is_time_to_collapse(20250ms)));
  schedule.note_shared(21s, 1ms);
  CHECK((!schedule.is_time_to_collapse(21400ms) && schedule.is_time_to_collapse(21500ms) &&
         !schedule.has_been_idle(22s)));
  schedule.note_shared(22s, 100ms);
  CHECK(!schedule.is_time_to_collapse(25s));
}

// The table of ranges, against a model with an entry for each page.
#include "host/density/ranges.hpp"

#include <random>

#include "test/harness/catch.hpp"

TEST_CASE("ranges hold what was last put on each page, and like neighbours are one") {
  using namespace hf::density;
  using hf::page_bytes;
  using Kind = std::optional<std::pair<int, Owner>>;
  constexpr std::size_t pages = 64;
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    Ranges table;
    std::array<Kind, pages> model{};
    for (int step = 0; step < 300; ++step) {
      const std::size_t first = 1 + random() % (pages - 1), end = std::min(pages, first + random() % 12);
      Kind kind;
      if (random() % 4 != 0) kind = {random() % 2 == 0 ? PROT_NONE : read_write, static_cast<Owner>(random() % 2)};
      if (kind)
        table.put({.span = {first * page_bytes, end * page_bytes}, .owner = kind->second, .protection = kind->first});
      if (!kind) table.erase({first * page_bytes, end * page_bytes});
      std::fill(model.begin() + first, model.begin() + end, kind);

      std::array<Kind, pages> seen{};
      std::size_t count = 0;
      table.for_each({0, pages * page_bytes}, [&](const Range& range) {
        std::fill_n(seen.begin() + range.span.start / page_bytes, range.span.size() / page_bytes,
                    Kind({range.protection, range.owner}));
        ++count;
      });
      std::size_t runs = 0, writable = 0, programs = 0;
      for (std::size_t page = 1; page < pages; ++page) {
        const Kind& each = model.at(page);
        if (!each) continue;
        runs += each != model.at(page - 1) ? 1 : 0;
        writable += each->first == read_write ? page_bytes : 0;
        programs += *each == std::pair(read_write, Owner::program) ? page_bytes : 0;
      }
      CAPTURE(seed, step);
      REQUIRE((seen == model && count == runs));
      REQUIRE((table.writable_bytes() == writable && table.programs_writable_bytes() == programs));
    }
  }
}

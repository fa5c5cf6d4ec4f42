#include "cli/job/smaps.hpp"

#include "test/harness/catch.hpp"

TEST_CASE("a mapping that was joined to its neighbour while smaps was read counts once") {
  std::uint64_t resident = 0;
  hf::cli::for_each_mapping(
      "1000-2000 rw-p 00000000 00:00 0\nRss: 4 kB\n"
      "4000-6000 rw-p 00000000 00:00 0\nRss: 8 kB\n"
      "4000-9000 rw-p 00000000 00:00 0\nRss: 20 kB\n",
      [&](const hf::cli::SmapsEntry& mapping) { resident += mapping.resident; });
  CHECK(resident == 24 * hf::KiB);
}

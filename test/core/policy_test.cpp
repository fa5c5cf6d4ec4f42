#include "core/policy.hpp"

#include <random>

#include "core/device_sizes.hpp"
#include "core/size.hpp"
#include "test/harness/catch.hpp"

using namespace hf;

TEST_CASE("policies are read in every spelling") {
  const std::vector<std::pair<std::string, std::uint32_t>> spellings = {
      {"huge_first", 0},
      {"HUGE-ONLY", 1},
      {" Normal Only ", 2},
      {"hugefirstp2p", 3},
      {"MX_MEM_MALLOC_HUGE_ONLY_P2P", 4},
      {"MxBase::MX_MEM_MALLOC_NORMAL_ONLY_P2P", 5},
      {"5", 5},
      {"0x101", 0x101},
      {"4096", 0x1000},
      {"low_bandwidth", 0x100},
      {"huge_only | MX_MEM_TYPE_HIGH_BAND_WIDTH", 0x1001},
      {"0x100|2|high-band-width", 0x1102},
      {"1|huge_only", 1},
      {"Off", HUGEFIRST_OFF}};
  for (const auto& [text, value] : spellings) {
    CAPTURE(text);
    CHECK(parse_policy(text) == Policy{value});
  }
}

TEST_CASE("auto is a policy of its own, and huge_first away from the host") {
  const Policy policy = parse_policy("Auto").value();
  CHECK((policy.value == HUGEFIRST_AUTO && !policy.is_p2p() && policy_name(policy).view() == "auto"));
  CHECK((pages_for(policy, MiB, MiB) == Pages::normal && pages_for(policy, MiB + 1, MiB) == Pages::huge_or_normal));
}

TEST_CASE("what is not a policy is refused") {
  for (const std::string text :
       {"", "huge", "6", "-1", "-off", "0x200", "255", "huge_only|", "|huge_only", "huge_only|normal_only",
        "huge_first|huge_only", "huge_first|p2p", "MX_MEM_MALLOC", "4294967297"}) {
    CAPTURE(text);
    CHECK(!parse_policy(text));
  }
}

TEST_CASE("every policy's name reads back") {
  int valid = 0;
  for (std::uint32_t value = 0; value < 0x2000; ++value) {
    if (!Policy{value}.is_valid()) continue;
    CHECK(parse_policy(policy_name(Policy{value}).view()) == Policy{value});
    ++valid;
  }
  CHECK(valid == 8 * 4);
}

TEST_CASE("the page rule follows from the low byte and the threshold") {
  for (const std::uint32_t more : {0U, 3U, 0x100U, 0x1103U}) {
    CHECK(pages_for(Policy{0 + more}, MiB, MiB) == Pages::normal);
    CHECK(pages_for(Policy{0 + more}, MiB + 1, MiB) == Pages::huge_or_normal);
    CHECK(pages_for(Policy{1 + more}, 1, MiB) == Pages::huge);
    CHECK(pages_for(Policy{2 + more}, GiB, MiB) == Pages::normal);
    CHECK(Policy{1 + more}.is_p2p() == ((more & 3U) != 0));
  }
  CHECK(pages_for(Policy{HUGEFIRST_OFF}, GiB, MiB) == Pages::normal);
  CHECK(!Policy{HUGEFIRST_OFF}.is_p2p());
}

TEST_CASE("a pinned size class wastes at most a quarter, and what is said to fit does") {
  using namespace device_sizes;
  std::mt19937_64 random(1);
  for (int i = 0; i < 50'000; ++i) {
    const std::size_t size = 1 + random() % (std::size_t{1} << (1 + random() % 40)), top = pinned_class_of(size);
    if (top < size || top > round_up(size, step) / 4 * 5 || pinned_class_of(top) != top) FAIL("size " << size);
    if (footprint(largest_within(size)) > size || footprint(largest_within(size) + 1) <= size) FAIL("room " << size);
  }
  CHECK(pinned_class_of(17 * MiB) == 20 * MiB);
}

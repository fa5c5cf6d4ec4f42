#include <random>

#include "core/settings.hpp"
#include "os/path_template.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/mutations.hpp"
#include "test/harness/process.hpp"

using namespace hf;

namespace {

// Empty if the assignment is accepted.
std::string complaint_about(std::string_view assignment, Config& config) {
  Complaint complaint;
  Settings settings;
  const bool is_accepted = settings.read_variable(assignment, complaint);
  config = settings.config();
  return is_accepted ? "" : std::string(complaint.view());
}

}  // namespace

TEST_CASE("sizes are read as people type them") {
  const std::vector<std::pair<std::string, std::size_t>> sizes = {
      {"64M", 64 * MiB},       {"64MiB", 64 * MiB}, {"64 mb", 64 * MiB}, {"64Mi", 64 * MiB},
      {" 1.5G ", 3 * GiB / 2}, {".5k", 512},        {"2.G", 2 * GiB},    {"0", 0},
      {"4096", 4096},          {"0x1000", 4096},    {"100 bytes", 100},  {"7B", 7},
      {"1T", 1024 * GiB},      {"0.1K", 102},       {"010M", 10 * MiB},  {"1.00000000000000000000000000001M", MiB}};
  for (const auto& [text, bytes] : sizes) {
    CAPTURE(text);
    CHECK(parse_size(text) == bytes);
  }
  for (const std::string text : {"", "M", ".", ".M", "-1", "1,5G", "1.5", "1.2.3M", "64Q", "64MM", "1e6", "20%",
                                 "99999999999999999999", "20000P", "1 2", "1-M", "1M-"}) {
    CAPTURE(text);
    CHECK(!parse_size(text));
  }
}

TEST_CASE("a size that we print reads back to within its last digit") {
  std::mt19937_64 random(2);
  for (int i = 0; i < 20'000; ++i) {
    const std::size_t bytes = random() >> (8 + random() % 56);
    const std::size_t read = parse_size(Text<32>(Bytes{bytes}).view()).value_or(unlimited);
    if (std::max(read, bytes) - std::min(read, bytes) > bytes / 20 + 1) FAIL(bytes << " came back as " << read);
  }
  CHECK(Text<64>(Bytes{MiB - 1}, ' ', Bytes{1536}, ' ', Grouped{1'234'567}, ' ', Grouped{999}).view() ==
        "1 MiB 1.5 KiB 1,234,567 999");
}

TEST_CASE("an amount may be a share") {
  CHECK(parse_amount("25%")->of(4 * GiB) == GiB);
  CHECK(parse_amount("0.5 %")->of(1000) == 5);
  CHECK(parse_amount("2G")->of(1) == 2 * GiB);
  CHECK(!parse_amount("101%"));
  CHECK(!parse_amount("%"));
}

TEST_CASE("a space's own policy wins in either order") {
  Settings settings;
  for (const char* const text :
       {"HUGEFIRST_DEVICE_POLICY=off", "HUGEFIRST_POLICY=1", "HUGEFIRST_HOST_POLICY=", "HUGEFIRST_ANYTHING= "}) {
    Complaint complaint;
    CHECK(settings.read_variable(text, complaint));
  }
  const Config config = settings.config();
  CHECK(config.policy(Space::device).is_off());
  CHECK(config.policy(Space::host) == Policy{HUGEFIRST_HUGE_ONLY});
}

TEST_CASE("a bad value is named with what is accepted and changes nothing") {
  Config config;
  CHECK(complaint_about("HUGEFIRST_THRESHOLD=big\n", config) ==
        "HUGEFIRST_THRESHOLD=big\\x0a: expected a size such as 512K, 64MiB or 1.5G");
  CHECK_HAS(complaint_about("HUGEFIRST_POLICY=fast", config), "HUGEFIRST_POLICY=fast: expected huge_first, huge_only");
  CHECK_HAS(complaint_about("HUGEFIRST_POLCY=off", config),
            "HUGEFIRST_POLCY=off: no such option; did you mean HUGEFIRST_POLICY?");
  CHECK_HAS(complaint_about("HUGEFIRST_COLOUR=off", config), "no such option; there are POLICY, HOST_POLICY, ");
  CHECK_HAS(complaint_about("HUGEFIRST_PAGES=thp,3g", config), "expected thp, hugetlb");
  CHECK_HAS(complaint_about("HUGEFIRST_STATS=a%x", config), "% is followed by");
  CHECK_HAS(complaint_about("HUGEFIRST_STATS=a%", config), "% is followed by");
  CHECK_HAS(complaint_about("HUGEFIRST_HOOKS='a", config), "quote");
  CHECK_HAS(complaint_about("HUGEFIRST_STATS=" + std::string(MiB, 'x'), config), "xxx...: expected at most 8 KiB");
  CHECK(
      (config.threshold_bytes == MiB && config.page_sources.count == 1 && !config.reports() && config.plugins.empty()));
}

TEST_CASE("page sources keep their order") {
  Config config;
  CHECK(complaint_about("HUGEFIRST_PAGES=HugeTLB, thp,hugetlb", config).empty());
  CHECK(std::vector(config.page_sources.begin(), config.page_sources.end()) ==
        std::vector{PageSource::hugetlb, PageSource::thp});
  for (const std::string name : {"1G", "1gb", "1GiB", "1024M", "hugetlb_1g", "hugetlb-1G", "hugetlb1g", "hugetlb:1G"}) {
    CHECK(complaint_about("HUGEFIRST_PAGES=" + name + ",2M,thp", config).empty());
    CHECK(config.page_sources.order == std::array{PageSource::gigantic, PageSource::hugetlb, PageSource::thp});
  }
  CHECK_HAS(complaint_about("HUGEFIRST_PAGES=4M", config), "expected thp, hugetlb, 1G");
}

TEST_CASE("damaged options are accepted or refused on one line") {
  const std::vector<std::string> good = {
      "POLICY=huge_only|0x100",
      "THRESHOLD=1.5 MiB",
      "PAGES=hugetlb,thp",
      "DEVICE_LIMIT=12.5%",
      "STATS=/tmp/%h-%p.json",
      "HOOKS=fail nth=3; './a b.so' \"x y\"",
      "RULES=space=host,pinned size>=64 MiB caller='lib x*' policy=huge_only | 0x100; device=1 size=1K-2M policy=off"};
  std::mt19937 random(3);
  int accepted = 0;
  for (std::size_t i = 0; i < 40'000; ++i) {
    Config config;
    const std::string text = "HUGEFIRST_" + test::mutated(good[i % good.size()], random);
    const std::string complaint = complaint_about(text, config);
    if (complaint.find('\n') != std::string::npos || !config.policy(Space::host).is_valid()) FAIL(text);
    accepted += complaint.empty() ? 1 : 0;
  }
  CHECK((accepted > 1000 && accepted < 30'000));
}

TEST_CASE("paths name the process and the host and the rank") {
  Text<64> path;
  expand_path("out/%h-%r-%p-100%%p", {42, "node", 7}, path);
  CHECK(path.view() == "out/node-7-42-100%p");
  CHECK(has_field("a%h%p", 'p'));
  CHECK(!has_field("a%%p", 'p'));
}

TEST_CASE("the reference page has every option as the table has it") {
  const std::string page = test::read_file(SOURCE_DIR "/docs/options.md");
  for (const Option& option : options()) {
    if (!option.help.empty())
      CHECK_HAS(page, Text<512>("| `", option.name, "` | ", option.fallback, " | ", option.help, " |").view());
  }
}

TEST_CASE("the manual's examples are the files that the tests run") {
  CHECK_HAS(test::read_file(SOURCE_DIR "/docs/guides/hooks.md"), test::read_file(SOURCE_DIR "/examples/guard_bytes.c"));
  CHECK_HAS(test::read_file(SOURCE_DIR "/docs/api.md"), test::read_file(SOURCE_DIR "/examples/explicit_policy.c"));
}

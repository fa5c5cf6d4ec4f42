#include <fnmatch.h>

#include <random>

#include "core/rule.hpp"
#include "test/harness/catch.hpp"

using namespace hf;

namespace {

Rule parsed(std::string_view text) {
  Rule rule;
  const auto error = parse_rule(text, rule);
  if (error) FAIL(std::string(text) << ": " << std::string(error->problem));
  return rule;
}

std::string complaint_about(const std::string& list) {
  Text<2048> complaint;
  CHECK(!check_rules(list, complaint));
  return std::string(complaint.view());
}

}  // namespace

TEST_CASE("a rule has conditions and a policy") {
  const Rule rule =
      parsed("SPACE=Host,pinned, size >= 64 MiB size<1G caller=\"lib foo*\" policy = huge_only | low_band_width");
  CHECK(rule.match.spaces == (HUGEFIRST_HOST | HUGEFIRST_PINNED));
  CHECK((rule.match.min_bytes == 64 * MiB && rule.match.max_bytes == GiB - 1));
  CHECK(rule.match.admits_module("/opt/lib foo.so"));
  CHECK(!rule.match.admits_module("/lib foo/bar.so"));
  CHECK(rule.policy == Policy{0x101});
  CHECK(parsed("device=1 policy=off").match.admits(HUGEFIRST_DEVICE, 0, 1));
  CHECK(!parsed("device=1 policy=off").match.admits(HUGEFIRST_DEVICE, 0, 0));
}

TEST_CASE("size conditions mean what arithmetic means") {
  std::mt19937 random(4);
  for (int i = 0; i < 5000; ++i) {
    const std::size_t bound = 1 + random() % 50, size = random() % 110;
    const std::string number = std::to_string(bound);
    const std::vector<std::pair<std::string, bool>> conditions = {
        {">" + number, size > bound},
        {">=" + number, size >= bound},
        {"<" + number, size < bound},
        {"<=" + number, size <= bound},
        {"==" + number, size == bound},
        {"=" + number + "-" + std::to_string(2 * bound), size >= bound && size <= 2 * bound}};
    const auto& [condition, holds] = conditions[random() % conditions.size()];
    if (parsed("size" + condition + " policy=1").match.admits(HUGEFIRST_HOST, size, -1) != holds)
      FAIL(condition << " for " << size);
  }
  SUCCEED();
}

TEST_CASE("wildcards match as the shell's do") {
  std::mt19937 random(5);
  const auto word = [&](std::string_view letters) {
    std::string text(random() % 8, ' ');
    for (char& letter : text) letter = letters[random() % letters.size()];
    return text;
  };
  int matches = 0;
  for (int i = 0; i < 50'000; ++i) {
    const std::string pattern = word("ab*?"), text = word("ab");
    if (glob_matches(pattern, text) != (fnmatch(pattern.c_str(), text.c_str(), 0) == 0))
      FAIL(pattern << " on " << text);
    matches += glob_matches(pattern, text) ? 1 : 0;
  }
  CHECK(matches > 5000);
}

TEST_CASE("a bad rule is reported with its text and position") {
  CHECK(complaint_about("policy=1; space=host size>=64Q policy=huge_only") ==
        "rule 2 \"space=host size>=64Q policy=huge_only\", column 12 (size>=64Q): size takes a size such as 64M, or "
        "with = a range such as 1M-64M");
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"space=gpu policy=1", "column 1 (space=gpu): space takes"},
      {"size>1M", "column 8: the rule needs a policy="},
      {"settle=firmly", "settle takes"},
      {"space=device settle=pin", "only host blocks"},
      {"numa=far", "numa takes local, interleave or the number of a node"},
      {"numa=-1", "numa takes"},
      {"numa=1024", "numa takes"},
      {"numa=node1 numa=local", "numa is given twice"},
      {"space=device numa=0", "only host and pinned blocks"},
      {"size<=1M numa=0", "only host and pinned blocks"},
      {"huge_only", "expected a term such as"},
      {"colour=red policy=1", "unknown term"},
      {"policy=fast", "policy takes huge_first, huge_only, normal_only, each also with _p2p, auto or off"},
      {"policy=1 policy=2", "column 10 (policy=2): policy is given twice"},
      {"size>2M size<1M policy=1", "column 9 (size<1M): no allocation can meet"},
      {"space=host device=0 policy=1", "no allocation can meet"},
      {"size>1M policy=off", "cannot turn host memory off"},
      {"caller='x policy=1", "a quote is not closed"},
      {"size!=5 policy=1", "size is compared with"},
      {"device>0 policy=1", "only size"},
      {"policy=", "a value is missing"}};
  for (const auto& [text, words] : faults) CHECK_HAS(complaint_about(text), words);
  std::string many;
  for (std::size_t i = 0; i <= max_rules; ++i) many += "policy=1;";
  CHECK(complaint_about(many) == "there are more than 64 rules");
}

#include <random>

#include "cli/common/duration.hpp"
#include "cli/tune/verdict.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/mutations.hpp"
#include "test/harness/process.hpp"

using namespace hf;

namespace {

// Of 500 seeded trials in which four settings take `ratio` of the time, with 10% noise.
int recommendations(double ratio, std::size_t rounds) {
  std::mt19937 random(1);
  std::lognormal_distribution noise(0.0, 0.1);
  int count = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<cli::Contender> contenders(5);
    for (std::size_t i = 0; i < rounds * contenders.size(); ++i) {
      contenders[i % 5].seconds.push_back(noise(random) * (i % 5 == 0 ? 1 : ratio));
      contenders[i % 5].peak_bytes.push_back(1e9);
    }
    count += cli::recommend(contenders, {}) ? 1 : 0;
  }
  return count;
}

}  // namespace

TEST_CASE("noise seldom wins a recommendation, and a real gain does") {
  CHECK(recommendations(1, 3) <= 15);
  CHECK(recommendations(1, 10) <= 15);
  CHECK(recommendations(0.5, 2) == 0);
  CHECK(recommendations(0.75, 10) >= 490);
}

TEST_CASE("a tie goes to the earlier setting, and less memory counts when time is level") {
  const cli::Contender plain{{}, {10, 10.1, 9.9}, {1e9, 1e9, 1e9}};
  const cli::Contender fast{{}, {5, 5.1, 4.9}, plain.peak_bytes}, as_fast{{}, {4.9, 5.1, 4.9}, plain.peak_bytes};
  const cli::Contender small{{}, {10.1, 10, 9.9}, {5e8, 5e8, 5e8}}, greedy{{}, {1, 1, 1}, {2e9, 2e9, 2e9}};
  CHECK(cli::recommend({plain, small, fast, as_fast, greedy}, *parse_amount("25%")) == 2);
  CHECK(cli::recommend({plain, small, fast, as_fast, greedy}, *parse_amount("1G")) == 4);
  CHECK(cli::recommend({plain, plain, small}, {}) == 2);
}

TEST_CASE("noise asks for more rounds, and glibc's own setting wins only if it is as good") {
  CHECK(cli::rounds_to_tell({10, 10.01, 9.99}, {10, 10, 10}) == 3);
  CHECK(cli::rounds_to_tell({8, 12, 9}, {10, 10, 10}) > 10);
  const cli::Contender plain{{}, {10, 10.1, 9.9}, {1e9, 1e9, 1e9}}, ours{{}, {5, 5.1, 4.9}, plain.peak_bytes};
  cli::Contender glibcs{.options = {}, .seconds = {5.1, 5.2, 5}, .peak_bytes = plain.peak_bytes, .is_glibcs = true};
  CHECK(cli::recommend({plain, ours, glibcs}, {}) == 2);
  glibcs.seconds = {6, 6.1, 5.9};
  CHECK(cli::recommend({plain, ours, glibcs}, {}) == 1);
}

TEST_CASE("times are read as people type them") {
  for (const char* const text : {"90-s", "90", "90s", " 90 sec", "1.5m", "1.5 Minutes", "1m30s", "1m 30", "1:30",
                                 "0:01:30", "90000ms", "0.025h"}) {
    CAPTURE(text);
    CHECK(cli::parse_duration(text).value().count() == 90'000);
  }
  for (const char* const text : {"", "0", "-5", "m", "5x", "1:", "nan", "inf", "1e3", "9999999999"})
    CHECK(!cli::parse_duration(text));
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    const auto time = cli::parse_duration(test::mutated("1h 30.5m", random));
    REQUIRE((!time || (time->count() > 0 && *time <= std::chrono::days(365))));
  }
}

TEST_CASE("any text is one word to the shell") {
  std::mt19937 random(1);
  std::string script = "printf '%s\\0'", expected;
  for (int i = 0; i < 300; ++i) {
    const std::string word = test::mutated("a/$b`c`~", random);
    script += ' ' + cli::shell_word(word);
    expected += word + '\0';
  }
  CHECK(test::run({"sh", "-c", script}, "bare").out == expected);
}

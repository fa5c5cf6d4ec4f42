#include <nlohmann/json.hpp>
#include <random>

#include "cli/common/failure.hpp"
#include "cli/statistics/files.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/mutations.hpp"
#include "test/harness/process.hpp"

using namespace hf;

namespace {

const std::string format_1_file = SOURCE_DIR "/test/data/statistics-1.json";

std::string json_of(const Statistics& statistics) {
  std::vector<char> buffer(statistics_text_bytes);
  Writer out(buffer);
  write_json(statistics, out);
  CHECK(!out.overflowed());
  return std::string(out.view());
}

std::string failure_for(const std::string& text) {
  const test::TemporaryFolder folder;
  test::write_file(folder / "file.json", text);
  try {
    cli::JobStatistics job;
    job.add_file(folder / "file.json");
    return job.summary().empty() ? "no summary" : "";
  } catch (const cli::Failure& failure) {
    return failure.what();
  }
}

}  // namespace

TEST_CASE("any bytes make a valid JSON string") {
  std::mt19937 random(6);
  for (int i = 0; i < 20'000; ++i) {
    std::string text(random() % 8, ' ');
    for (char& letter : text) letter = static_cast<char>(random() % 2 == 0 ? 0x80 + random() % 64 : random());
    if (!nlohmann::json::accept(Text<64>(JsonString{text}).view())) FAIL("round " << i);
  }
  const std::string awkward = "\"quoted\" \\ \n\t</script> größe 日本 😀";
  CHECK(nlohmann::json::parse(Text<128>(JsonString{awkward}).view()) == awkward);
}

TEST_CASE("a format 1 file opens whole") {
  cli::JobStatistics job;
  job.add_file(format_1_file);
  CHECK(job.summary() == test::read_file(SOURCE_DIR "/test/data/statistics-1.txt"));
}

TEST_CASE("every key of format 1 is still written") {
  const RuleCount rule{"policy=1", 1};
  const std::string_view note = "note";
  Statistics statistics;
  statistics.rules = {&rule, 1};
  statistics.notes = {&note, 1};
  const auto now = nlohmann::json::parse(json_of(statistics)).flatten();
  const auto then = nlohmann::json::parse(test::read_file(format_1_file)).flatten();
  for (const auto& [key, value] : then.items()) {
    CAPTURE(key);
    if (!key.starts_with("/rules/1")) CHECK((now.contains(key) && now[key].type() == value.type()));
  }
}

TEST_CASE("the longest rules fit in a statistics file") {
  const std::string text(8 * 1024 / 64, '\x01');
  const std::vector<RuleCount> rules(64, {text, UINT64_MAX});
  Statistics statistics;
  statistics.rules = rules;
  CHECK(nlohmann::json::parse(json_of(statistics))["rules"][63]["text"] == text);
}

TEST_CASE("processes add up to a job") {
  cli::JobStatistics job;
  for (int i = 0; i < 3; ++i) job.add_file(format_1_file);
  CHECK_HAS(job.summary(), "(3 processes; peak of the largest)");
  CHECK_HAS(job.summary(), "3,703,701");
  CHECK_HAS(job.summary(), "1.5 GiB");
  CHECK_HAS(job.summary(), "rule 1 matched 36 times");
}

TEST_CASE("a file that cannot be read is refused with the cause") {
  const std::string good = test::read_file(format_1_file);
  CHECK_HAS(failure_for(""), "file.json: it is empty");
  CHECK_HAS(failure_for(good.substr(0, good.size() / 2)), "cut short");
  CHECK_HAS(failure_for("[1]"), "not a hugefirst statistics file");
  CHECK_HAS(failure_for("{\"format\": 99}"), "format 99, from a later hugefirst");
  CHECK_HAS(failure_for("{\"format\": 1}"), "it is damaged");
  CHECK_HAS(failure_for(std::string(2 << 20, ' ')), "too large");
  CHECK_HAS(failure_for(std::string(400'000, '[') + std::string(400'000, ']')), "not a hugefirst statistics file");
  std::mt19937 random(7);
  for (int i = 0; i < 500; ++i) {
    const std::string failure = failure_for(test::mutated(good, random));
    if (!failure.empty() && (!failure.starts_with("cannot read") || failure.find('\n') != std::string::npos))
      FAIL(failure);
  }
}

// The harness itself: a failure is never reported as a skip or a pass.
#include "test/harness/catch.hpp"
#include "test/harness/process.hpp"

using namespace test;

// Catch2 neither lists nor runs these unless they are named.
TEST_CASE("only skips", "[.]") { SKIP_REST("on purpose"); }

TEST_CASE("fails and skips", "[.]") {
  CHECK(false);
  SKIP_REST("on purpose");
}

TEST_CASE("fails as often as the status of a skip", "[.]") {
  for (int i = 0; i < skip_status; ++i) CHECK(false);
}

TEST_CASE("a test that fails and then skips has failed") {
  const auto status_of = [](const std::string& name) {
    return run({built("test/command_tests"), name}, "bare").status;
  };
  CHECK(status_of("only skips") == skip_status);
  CHECK(status_of("fails and skips") == 1);
  CHECK(status_of("fails as often as the status of a skip") == 1);
}

TEST_CASE("a scenario that fails and then skips has failed") {
  const std::string program = built("test/bad_scenarios");
  for (const std::string& name : split(run({program, "--list"}, "bare").out, "\n")) {
    CAPTURE(name);
    CHECK(run({program, name}, "bare").status == (name == "only_skips" ? skip_status : 1));
  }
  CHECK(run({program, "only_skips", "no_such_*"}, "bare").status == 1);
}

TEST_CASE("a program that is missing or lists nothing fails in both tiers") {
  const TemporaryFolder folder;
  write_file(folder / "CTestTestfile.cmake", "include([[" SOURCE_DIR
                                             "/test/harness/list_tests.cmake]])\n"
                                             "add_scenarios(missing /no/such/program \"\")\n"
                                             "add_scenarios(empty true \"\")\n");
  for (const std::string filter : {"--label-exclude", "--label-regex"})
    CHECK_HAS(run({CTEST, "--test-dir", folder / "", filter, "slow"}, "bare").out, "2 tests failed out of 2");
}

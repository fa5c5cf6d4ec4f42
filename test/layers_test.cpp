// The check of includes that scripts/lint makes.
#include "test/harness/catch.hpp"
#include "test/harness/process.hpp"

using namespace test;

namespace {

Outcome check_tree(const std::vector<std::pair<std::string, std::string>>& files) {
  const TemporaryFolder folder;
  for (const auto& [name, header] : files) {
    std::filesystem::create_directories(std::filesystem::path(folder / name).parent_path());
    write_file(folder / name, "#include \"" + header + "\"\n");
  }
  return run({"/usr/bin/python3", SOURCE_DIR "/scripts/check_layers.py", folder / ""}, "bare");
}

}  // namespace

TEST_CASE("the lint refuses an include that points upward, and a cycle") {
  CHECK(check_tree({{"os/a.hpp", "array"}, {"host/b.cpp", "os/a.hpp"}}).status == 0);
  CHECK_HAS(check_tree({{"os/a.hpp", "../host/b.hpp"}, {"host/b.hpp", "array"}}).err, "os/a.hpp includes host/b.hpp");
  CHECK_HAS(check_tree({{"cli/a.cpp", "runtime/b.hpp"}, {"runtime/b.hpp", "array"}}).err, "cli/ may use only");
  const Outcome cycle = check_tree({{"os/a.hpp", "array"}, {"os/a.cpp", "os/b.hpp"}, {"os/b.hpp", "os/a.hpp"}});
  CHECK(cycle.status == 1);
  CHECK_HAS(cycle.err, "a cycle of includes: os/");
}

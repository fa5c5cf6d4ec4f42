// hugefirst tune. The programs here sleep or fail by their environment, so no test depends on the machine's speed.
#include <csignal>

#include "test/harness/command.hpp"

using namespace test;

namespace {

Outcome tuned(const std::string& script, Words options = {"--rounds", "4"}) {
  options.insert(options.begin(), "tune");
  options.insert(options.end(), {"--", "sh", "-c", script});
  return hugefirst(options);
}

}  // namespace

TEST_CASE("tune prints an environment that works") {
  const Outcome outcome = tuned(R"([ "$HUGEFIRST_POLICY" = auto ] && sleep 0.04 || sleep 0.3)", {"--rounds", "6"});
  CHECK((outcome.status == 0 && outcome.err.empty()));
  CHECK_HAS(outcome.out, "Exit status and output agree.");
  const std::string exports = outcome.out.substr(outcome.out.find("export "));
  CHECK(split(run({"sh", "-c", exports + "HUGEFIRST_STATS=1 /bin/true"}, "bare").err, " auto\n").size() == 2);
}

TEST_CASE("tune recommends nothing that changes the result or passes the cap") {
  const std::string is_slow_when_plain = R"([ -z "$LD_PRELOAD" ] && sleep 0.1 && exit; )";
  for (const auto& [rest, verdict] : {std::pair("echo other", "the output differs"),
                                      {"exit 3", "ended with status 3"},
                                      {"kill -SEGV $$", "ended with SIGSEGV"},
                                      {"dd if=/dev/zero of=/dev/null bs=40M count=1", "over the memory cap"}}) {
    const Outcome outcome = tuned(is_slow_when_plain + rest, {"--rounds", "3", "--max-extra-memory", "16 MB"});
    CHECK_HAS(outcome.out, verdict);
    CHECK((outcome.status == 0 && contains(outcome.out, "none is recommended") && !contains(outcome.out, "export")));
  }
  CHECK_HAS(tuned("echo $$").out, "only the exit status was compared");
}

TEST_CASE("tune gives each run the same input") {
  const TemporaryFolder folder;
  write_file(folder / "input", "line\n");
  const Outcome outcome =
      run({"sh", "-c", R"("$0" tune --rounds 3 grep line < "$1")", built("bin/hugefirst"), folder / "input"}, "bare");
  CHECK(outcome.err.empty());
  CHECK_HAS(outcome.out, "Exit status and output agree.");
}

TEST_CASE("tune keeps to its budget and explains a refusal") {
  const TemporaryFolder folder;
  const Outcome endless = tuned("sleep 200 & echo $! > " + folder / "pid" + "; wait", {"--time", "500 ms"});
  CHECK((endless.status == 1 && contains(endless.err, "before its first run had ended")));
  const std::string state = read_file("/proc/" + split(read_file(folder / "pid"), "\n").at(0) + "/status");
  CHECK(!contains(state, "(sleeping)"));
  CHECK_HAS(tuned("sleep 0.3", {"--time", "0:01.5"}).err, "try --time");
  CHECK_HAS(tuned("echo why >&2; no-such-program").err, "  why\n");
  CHECK_HAS(hugefirst({"tune", built("test/static_program")}).err, "is statically linked");
  CHECK(tuned("true", {"--time", "soon"}).status == 2);
}

TEST_CASE("tune says what faults cost, even when it has no verdict") {
  const Outcome outcome = tuned("sleep 0.5", {"--time", "1.2s"});
  CHECK_HAS(outcome.out, "no allocator will help");
  CHECK_HAS(outcome.err, "not known yet");
  CHECK_HAS(tuned("dd if=/dev/zero of=/dev/null bs=64M count=1", {"--rounds", "3"}).out, "page faults  system time\n");
}

TEST_CASE("tune recommends glibc's own huge pages when they are as good") {
  NEED("glibc.malloc.hugetlb");
  const Outcome outcome =
      tuned(R"([ -n "$GLIBC_TUNABLES" ] && exec sleep 0.02; [ -n "$LD_PRELOAD" ] && exec sleep 0.1; sleep 0.3)",
            {"--rounds", "5"});
  CHECK(outcome.out.ends_with("\n\nexport GLIBC_TUNABLES=glibc.malloc.hugetlb=1\n"));
}

TEST_CASE("tune goes before the launcher") {
  const std::string launch = "+OMPI_COMM_WORLD_SIZE=2 & +OMPI_COMM_WORLD_RANK=";
  CHECK_HAS(hugefirst({"tune", "lmp"}, launch + "0").err, "hugefirst tune -- mpirun -n 2 lmp");
  CHECK(hugefirst({"tune", "lmp"}, launch + "1").err.empty());
}

// Settings files, and a preload for the whole system. The machine's own /etc is never changed.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "test/harness/command.hpp"

using namespace test;

namespace {

// With a mount namespace of its own, in which /etc also has what `folder` has in etc/.
Outcome with_etc(const TemporaryFolder& folder, Words words, const std::string& settings = "bare") {
  words.insert(words.begin(), {"unshare", "--mount", "sh", "-c",
                               R"(mount -t overlay -o "lowerdir=$0:/etc" overlay /etc && exec "$@")", folder / "etc"});
  return run(words, settings);
}

bool make_site(const TemporaryFolder& folder, const std::string& settings) {
  std::filesystem::create_directory(folder / "etc");
  const bool is_possible = with_etc(folder, {"true"}).status == 0;
  write_file(folder / "etc/ld.so.preload", built("lib/libhugefirst.so") + '\n');
  write_file(folder / "etc/hugefirst.conf", settings);
  return is_possible;
}

const Words sparse_program = {
    "/usr/bin/python3", "-c",
    "import ctypes; c = ctypes.CDLL(None); c.malloc.restype = ctypes.c_void_p; p = c.malloc(1 << 28)\n"
    "for at in range(0, 1 << 28, 1 << 21): ctypes.memset(p + at, 1, 1)"};

}  // namespace

TEST_CASE("a settings file decides what the kernel gives a program") {
  NEED("thp");
  const TemporaryFolder folder;
  const auto peak_mib = [&](const std::string& text, const std::string& more = "") {
    write_file(folder / "my.conf", text);
    const Outcome outcome = run(sparse_program, "CONFIG=~/my.conf & +HOME=" + folder / "" + more);
    CHECK((outcome.status == 0 && outcome.err.empty()));
    return outcome.peak_kib / 1024;
  };
  CHECK(peak_mib("") < 64);
  CHECK(peak_mib("policy = huge_first") >= 256);
  CHECK(peak_mib("policy = auto", " & POLICY=huge_first") >= 256);
  CHECK(peak_mib("[python3]\noff", " & POLICY=huge_first") < 64);
  CHECK(peak_mib("policy = huge_first\n[perl]\noff") >= 256);
  CHECK(peak_mib("policy = huge_first\nrules = program=python* policy=normal_only") < 64);
  CHECK(peak_mib("policy = huge_first\nrules = program=perl policy=normal_only") >= 256);
}

TEST_CASE("a bad settings file stops no program") {
  const TemporaryFolder folder;
  write_file(folder / "bad", "policy = fast\nhooks = forbid sise>1M action=abort\nstats = /etc/passwd/x/\n");
  write_file(folder / "long", std::string(100'000, '#'));
  REQUIRE(run({"mkfifo", folder / "pipe"}, "bare").status == 0);
  for (const auto& [name, cause] : {std::pair("bad", "bad:1: policy = fast: expected"),
                                    {"long", "it is over 64 KiB"},
                                    {"pipe", "not a regular file"},
                                    {"none.conf", "No such file"}}) {
    const Outcome outcome = run({"echo", "ran"}, "CONFIG=" + folder / name);
    CHECK(outcome.out == "ran\n");
    CHECK_HAS(outcome.err, cause);
  }
  CHECK(hugefirst({"run", "--config", folder / "bad", "echo", "ran"}).out == "ran\n");
  CHECK(hugefirst({"run", "--config", folder / "none.conf", "echo", "ran"}).status == 2);
}

TEST_CASE("doctor says where each setting came from") {
  const TemporaryFolder folder;
  write_file(folder / "c", "policy=auto\nthreshold=2M\n[sh]\npages=hugetlb\n[other]\npages=some\n");
  const auto document =
      nlohmann::json::parse(hugefirst({"doctor", "--json", "sh"}, "THRESHOLD=3M & CONFIG=" + folder / "c").out);
  const auto& settings = document["settings"];
  CHECK((settings["POLICY"]["value"] == "auto" && settings["PAGES"]["source"] == folder / "c:4"));
  CHECK((settings["THRESHOLD"]["source"] == "HUGEFIRST_THRESHOLD" && settings["SETTLE"]["source"] == "default"));
  CHECK_HAS(document["checks"].dump(), "c:6: pages=some");
}

TEST_CASE("with no settings file a program pays one failed open") {
  NEED("ptrace");
  if (std::filesystem::exists("/etc/hugefirst.conf")) SKIP_REST("this machine has a settings file");
  const Outcome traced =
      run({"strace", "-E", "LD_PRELOAD=" + built("lib/libhugefirst.so"), "-e", "trace=%file", "true"}, "bare");
  CHECK((split(traced.err, "hugefirst.conf").size() == 2 && !contains(traced.err, "/proc/self/exe")));
}

TEST_CASE("the site's settings hold with no environment, and for a privileged program") {
  const TemporaryFolder folder;
  if (!make_site(folder, "policy=auto\n[privileged]\nhost_limit=1G\nstats=" + folder / "stats/\n[alias]\noff"))
    SKIP_REST("it needs root, for a mount namespace");
  Words cleared = sparse_program;
  cleared.insert(cleared.begin(), {"env", "-i"});
  CHECK(with_etc(folder, cleared).peak_kib < 64 * 1024);

  write_file(folder / "own", "host_limit=none");
  std::filesystem::create_symlink(built("test/privileged"), folder / "alias");
  const Outcome outcome = with_etc(folder, {"setpriv", "--egid=65534", "--keep-groups", folder / "alias"},
                                   "bare & HOST_LIMIT=none & CONFIG=" + folder / "own");
  CHECK(outcome.out + outcome.err == "secure 1, limited 1");
  CHECK(!std::filesystem::exists(folder / "stats"));
}

TEST_CASE("the command notices a preload for the whole system") {
  const TemporaryFolder folder;
  if (!make_site(folder, "POLICY = huge_first\n")) SKIP_REST("it needs root, for a mount namespace");
  CHECK_HAS(with_etc(folder, command({"doctor"})).out, "fix: put POLICY = auto at the top of /etc/hugefirst.conf");
  Words tune = command({"tune", "--rounds", "3", "--"});
  tune.insert(tune.end(), sparse_program.begin(), sparse_program.end());
  const Outcome tuned = with_etc(folder, tune);
  CHECK_HAS(tuned.err, "/etc/ld.so.preload loads hugefirst into every program");
  if (!machine_lacks("thp"))
    CHECK_HAS(split(split(tuned.out, "POLICY=huge_first ").at(1), "\n")[0], "over the memory cap");

  // A user's own copy comes first, and the system's stands aside.
  std::filesystem::copy(built("lib/libhugefirst.so"), folder / "libhugefirst.so");
  const Outcome twice =
      with_etc(folder, {"env", "HUGEFIRST_STATS=1", "LD_PRELOAD=" + folder / "libhugefirst.so", micro, "churn", "4"});
  CHECK((twice.status == 0 && split(twice.err, "hugefirst: micro").size() == 2));
}

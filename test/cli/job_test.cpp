// A job's memory, counted once, and who was killed.
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "test/harness/cgroup.hpp"
#include "test/harness/command.hpp"

using namespace test;

// The exception ends the test, and is no failure by itself.
void test::skip(const std::string& why) {
  WARN("the rest is skipped: " << why);
  has_skipped = true;
  throw Catch::TestFailureException();
}

namespace {

Words with_job(Words words, const std::string& name) {
  words.insert(words.end(), {"--", "/usr/bin/python3", "-B", SOURCE_DIR "/test/cli/jobs.py", name});
  return words;
}

nlohmann::json job_report(const std::string& path, Words more = {}) {
  more.insert(more.begin(), {"report", "--json", path});
  return nlohmann::json::parse(hugefirst(more).out);
}

void check_near(double bytes, double mebibytes) {
  CAPTURE(bytes / 0x1p20, mebibytes);
  CHECK(std::abs(bytes / 0x1p20 / mebibytes - 1) < 0.1);
}

nlohmann::json holder_of_kind(const nlohmann::json& report, const std::string& kind) {
  const auto& holders = report["holders"];
  const auto found =
      std::find_if(holders.begin(), holders.end(), [&](const auto& each) { return each["kind"] == kind; });
  return found != holders.end() ? *found : nlohmann::json{{"bytes", 0}};
}

Outcome in_cgroup(const Cgroup& cgroup, Words words) {
  words = command(words);
  words.insert(words.begin(), {"sh", "-c", R"(echo $$ >"$0/cgroup.procs"; exec "$@")", cgroup.path()});
  return run(words, "bare");
}

}  // namespace

TEST_CASE("a job's peak counts each page once, in statistics and traces") {
  const std::string name =
      GENERATE("reading", "idle", "alike", "sharing", "remapping", "system_v", "batches", "unmapped");
  const TemporaryFolder folder;
  const Outcome outcome = hugefirst(with_job({"run", "--stats", folder / "s/", "--trace", folder / "t"}, name));
  CAPTURE(name, outcome.err);
  for (const char* const files : {"s", "t"})
    check_near(job_report(folder / files)["resident"]["nodes"].at(0)["peak_bytes"], std::stod(outcome.out));
  CHECK(!contains(outcome.err, "did not exit"));
  if (name != "reading") CHECK(job_report(folder / "t")["resident"]["job"]["parts"]["copied"] < 8 << 20);
}

TEST_CASE("pages that were copied after a fork go to the line that first allocated them, and to their workers") {
  const TemporaryFolder folder;
  const Outcome outcome = hugefirst(with_job({"trace", "-o", folder / "t"}, "reading"));
  const auto report = job_report(folder / "t"), copied = holder_of_kind(report, "copied");
  check_near(copied["bytes"], 3 * holder_of_kind(report, "python_objects")["bytes"].get<double>() / 0x1p20);
  CHECK((contains(copied["frames"].dump(), "make_names") && copied["processes"].size() == 3));
  CHECK_HAS(outcome.err, "was copied after fork: <listcomp> (jobs.py:");
  CHECK(split(hugefirst({"report", folder / "t"}).out, "\n").size() <= 24);
  CHECK(hugefirst({"report", folder / "t", "--fail-if", "resident>200M"}).status == 3);
  CHECK(hugefirst({"report", folder / "t", "--fail-if", "job>350M"}).status == 0);
}

TEST_CASE("shared memory goes to its name and to the line that holds it, touched or not") {
  const TemporaryFolder folder;
  hugefirst(with_job({"trace", "-o", folder / "t"}, "batches"));
  const auto shared = holder_of_kind(job_report(folder / "t"), "shared");
  CHECK((shared["bytes"] == 128 << 20 && shared["name"] == "/memfd:batch" &&
         contains(shared["frames"].dump(), "keep_batch")));
  CHECK(hugefirst({"report", folder / "t", "--fail-if", "resident>100M"}).status == 3);
}

TEST_CASE("top and Prometheus count each page once") {
  Process process(command(with_job({"run", "--live"}, "sharing")), "bare & +STAY=1.5");
  process.wait_for_output("ready");
  const std::string metrics = hugefirst({"top", "--prometheus"}).out;
  const double truth = std::stod(process.finish().out);
  // Other tests' processes may be there too.
  const double shared = std::stod(split(metrics, "\nhugefirst_node_shared_bytes ").at(1)) / 0x1p20;
  CHECK((shared >= 128 && shared < 2 * 128));
  CHECK(std::stod(split(metrics, "\nhugefirst_node_bytes ").at(1)) / 0x1p20 >= 0.9 * truth);
}

TEST_CASE("a worker that is killed is named, although the job succeeds") {
  const TemporaryFolder folder;
  CHECK_HAS(hugefirst(with_job({"run"}, "killed")).err, ") was ended by SIGKILL");
  CHECK_HAS(split(hugefirst(with_job({"trace", "-o", folder / "t"}, "killed")).err, "\n").at(1),
            "was killed by SIGKILL");
  run(Words{"/usr/bin/python3", "-B", SOURCE_DIR "/test/cli/jobs.py", "killed"}, "TRACE=" + folder / "alone");
  CHECK_HAS(job_report(folder / "alone")["opening"].dump(), "was killed by SIGKILL");
}

TEST_CASE("a process that could not be traced is named, and no condition passes without it") {
  const TemporaryFolder folder;
  const Outcome outcome =
      hugefirst({"trace", "-o", folder / "t", "sh", "-c",
                 "env -i /usr/bin/python3 -c 'import time; a = b\"x\" * (64 << 20); time.sleep(0.4)'; :"});
  CHECK_HAS(outcome.err, "could not be traced");
  CHECK(holder_of_kind(job_report(folder / "t"), "untraced")["bytes"] > 64 << 20);
  CHECK(hugefirst({"report", folder / "t", "--fail-if", "leak>1G"}).status == 1);
  CHECK(hugefirst({"report", folder / "t", "--fail-if", "resident>60M"}).status == 3);
}

TEST_CASE("a job in a cgroup of its own has the cgroup's figure, and a kill for memory is explained") {
  const Cgroup cgroup(Cgroup::Version::any);
  const TemporaryFolder folder;
  const Outcome outcome = in_cgroup(cgroup, with_job({"trace", "-o", folder / "t"}, "sharing"));
  const auto node = job_report(folder / "t")["resident"]["job"];
  CHECK(node["is_from_cgroup"] == true);
  check_near(node["peak_bytes"], std::stod(outcome.out));

  cgroup.limit_memory(200 << 20);
  const std::string report = in_cgroup(cgroup, with_job({"trace", "-o", folder / "t"}, "starved")).err;
  for (const char* const part :
       {"was killed by the kernel", "the cgroup's limit is 200 MiB", "was copied after fork", "Try "})
    CHECK_HAS(report, part);
  check_near(job_report(folder / "t")["resident"]["job"]["peak_bytes"], 200);
  CHECK_HAS(in_cgroup(cgroup, with_job({"run"}, "starved")).err, "as the kernel ran out of memory");
}

TEST_CASE("what someone else puts in the job's cgroup is not the job's") {
  const Cgroup cgroup(Cgroup::Version::any);
  const TemporaryFolder folder;
  const std::string file = "/dev/shm/hugefirst-test-" + std::to_string(getpid());
  const std::string fill = "head -c 60M /dev/zero >" + file;
  const std::string beside =
      GENERATE_COPY(as<std::string>{}, fill, "(sleep 0.3; " + fill + ") & :", "(sleep 0.3; " + fill + "; sleep 1) & :",
                    R"((sleep 0.3; exec python3 -c 'a = b"x" * (24 << 20)') & :)");
  Words words = command(with_job({"trace", "-o", folder / "t"}, "idle"));
  words.insert(words.begin(),
               {"sh", "-c", R"(echo $$ >"$0/cgroup.procs"; )" + beside + R"(; "$@"; wait)", cgroup.path()});
  const Outcome outcome = run(words, "bare");
  CHECK(std::filesystem::remove(file) == contains(beside, file));
  CAPTURE(beside, outcome.err);
  check_near(job_report(folder / "t")["resident"]["job"]["peak_bytes"], std::stod(outcome.out));
}

TEST_CASE("a report is of a folder's latest run, unless another is chosen") {
  const TemporaryFolder folder;
  for (const char* const size : {"bs=40M", "bs=20M"})
    hugefirst({"run", "--stats", folder / "s/", "--trace", folder / "t", "sh", "-c",
               "dd if=/dev/zero of=/dev/null count=1 $0; :", size});
  for (const char* const files : {"s", "t"}) {
    const auto peak = [&](const Words& more) {
      return job_report(folder / files, more)["host"]["peak_bytes"].get<long>() / 10'000'000;
    };
    CHECK((peak({}) == 2 && peak({"--run", "1"}) == 4 && peak({"--run", "previous"}) == 4));
    CHECK(job_report(folder / files, {"--run", "all"})["processes"].size() ==
          2 * job_report(folder / files)["processes"].size());
    CHECK_HAS(hugefirst({"report", folder / files, "--run", "3"}).err, "has only 2 runs");
  }
  CHECK_HAS(hugefirst({"report", folder / "t", "--diff", folder / "t"}).out, "-20 MiB");
}

TEST_CASE("a comparison names the line that changed, also when lines have moved") {
  const TemporaryFolder folder;
  const auto trace = [&](const std::string& name, const std::string& above, const std::string& size) {
    write_file(folder / "job.py", "def load():\n  a = bytearray(16 << 20)\n" + above + "  b = bytearray(" + size +
                                      " << 20)\n  c = bytearray(24 << 20)\n  return a, b, c\nkept = load()\n");
    hugefirst({"trace", "-o", folder / name, "/usr/bin/python3", folder / "job.py"});
  };
  trace("before", "", "10");
  for (const auto& [above, line] : {std::pair("", 3), {"  pass\n\n", 5}}) {
    trace("after", above, "50");
    const auto sites = job_report(folder / "after", {"--diff", folder / "before"})["diff"]["host"]["sites"]["peak"];
    CHECK((sites.at(0)["frames"][0]["line"] == line && sites[0]["before"].get<long>() >> 20 == 10));
    CHECK((sites.size() == 1 || sites[1]["before"].get<long>() + sites[1]["after"].get<long>() < 8 << 20));
  }
}

TEST_CASE("a file that a wrapper shares with its program has the figures of both") {
  const TemporaryFolder folder;
  const std::string here = folder / "50%s o'clock";
  std::filesystem::create_directories(here + "/sub");
  run({"env", "-C", here, built("bin/hugefirst"), "run", "--stats", "s.json", "sh", "-c",
       "cd sub; dd if=/dev/zero of=/dev/null bs=64M count=1; :"},
      "bare");
  const auto file = nlohmann::json::parse(read_file(here + "/s.json"));
  CHECK(
      (file["resident_peak_bytes"] > 64 << 20 && file["host"]["peak_bytes"] >= 64 << 20 && file["process_count"] == 2));
}

TEST_CASE("a program that exits past libc has exited, and one that runs is running") {
  const TemporaryFolder folder;
  const std::string raw_exit =
      "import ctypes, platform; a = b'x' * (40 << 20); ctypes.CDLL('libc.so.6').syscall(231 if "
      "platform.machine() == 'x86_64' else 94, 0)";
  for (const char* const wrapper : {"exec \"$@\"", "\"$@\"; :"}) {
    const Outcome outcome =
        hugefirst({"run", "--trace", folder / "t", "sh", "-c", wrapper, "sh", "/usr/bin/python3", "-c", raw_exit});
    CHECK(!contains(outcome.err + hugefirst({"report", folder / "t"}).out, "did not exit"));
    CHECK(!contains(job_report(folder / "t")["processes"].dump(), "unfinished"));
  }
  Process process({"/usr/bin/python3", "-c",
                   "import time; a = b'x' * (40 << 20); b = a * 2; print('ready', flush=True); time.sleep(60)"},
                  "TRACE=" + folder / "running" + " & STATS=" + folder / "s/");
  process.wait_for_output("ready");
  for (const char* const files : {"running", "s"}) {
    const std::string text = hugefirst({"report", "--full", folder / files}).out;
    CAPTURE(text);
    CHECK((contains(text, "running") && !contains(text, "killed") && !contains(text, "did not exit")));
  }
  kill(process.pid(), SIGKILL);
  process.finish();
}

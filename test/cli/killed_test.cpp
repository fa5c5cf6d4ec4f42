// The kernel's figures in each view, and of jobs that do not exit.
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "test/harness/command.hpp"

using namespace test;

namespace {

// Half of its peak is on huge pages, and it prints the kernel's word on that.
const std::string half_huge = R"py(import mmap, os, re, sys, time
plain = mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE)
plain.madvise(mmap.MADV_NOHUGEPAGE)
for _ in range(100): plain.write(b"x" * (1 << 20))
huge = bytearray(b"x") * (100 << 20)
print(*re.findall(r"(?m)^(?:Rss|AnonHugePages): +(\d+)", open("/proc/self/smaps_rollup").read()), "ready", flush=True)
)py";

struct KernelsWord {
  explicit KernelsWord(const std::string& output)
      : peak(1024 * std::stod(output)), huge(1024 * std::stod(split(output, " ").at(1))) {}

  void check(double peak_bytes, double huge_bytes) const {
    CAPTURE(peak, huge, peak_bytes, huge_bytes);
    CHECK((std::abs(peak_bytes / peak - 1) < 0.03 && std::abs(huge_bytes - huge) / peak < 0.04));
  }
  void check(const nlohmann::json& figures) const { check(figures["peak_bytes"], figures["huge_bytes_at_peak"]); }

  double peak, huge;
};

nlohmann::json reported(const std::string& path) {
  return nlohmann::json::parse(hugefirst({"report", "--json", path}).out);
}

void wait_for_partial_record(const std::string& folder, int least_mib) {
  const auto is_there = [&] {
    const auto json = nlohmann::json::parse(hugefirst({"report", "--json", folder}).out, nullptr, false);
    return json.is_object() && json["resident"]["peak_bytes"] >= least_mib << 20;
  };
  for (int i = 0; i < 300 && !is_there(); ++i) usleep(100'000);
}

}  // namespace

TEST_CASE("the summary, report and top lead with the kernel's peak and its huge share") {
  const TemporaryFolder folder;
  Process process(
      command(
          {"run", "--live", "--stats", folder / "s/", "--trace", folder / "t", "--", "/usr/bin/python3", "-c",
           half_huge +
               "del huge, plain\nprint('freed', flush=True)\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.02)",
           folder / "go"}),
      "bare & +RANK=4242");
  process.wait_for_output("freed");
  const std::string metrics = hugefirst({"top", "--prometheus"}).out;
  write_file(folder / "go", "");
  const Outcome outcome = process.finish();
  const KernelsWord kernel(outcome.out);
  const auto metric = [&](const std::string& name) {
    for (const std::string& line : split(metrics, "\n")) {
      if (line.starts_with("hugefirst_" + name + '{') && contains(line, "rank=\"4242\""))
        return std::stod(line.substr(line.rfind(' ')));
    }
    return 0.0;
  };
  kernel.check(metric("resident_peak_bytes"), metric("huge_at_peak_bytes"));
  for (const char* const name : {"s", "t"}) {
    const auto resident = reported(folder / name)["resident"];
    for (const auto& figures : {resident, resident["ranks"].at(0)}) kernel.check(figures);
  }
  CHECK((split(outcome.err, "\n").at(1).starts_with("  job peak on node ") &&
         contains(outcome.err, "\n  resident peak: 2")));
  CHECK(outcome.err == hugefirst({"report", folder / "s"}).out);
}

TEST_CASE("a rank that is killed leaves its statistics, and is named") {
  for (const auto& [wrapper, signal] : {std::pair("exec ", "SIGKILL"), {"exec ", "SIGTERM"}, {"", "SIGKILL"}}) {
    const TemporaryFolder folder;
    const Outcome outcome =
        hugefirst({"run", "--stats", folder / "%j/s.json", "--", "sh", "-c",
                   std::string(wrapper) + R"(/usr/bin/python3 -c "$0" || kill -9 $$)",
                   half_huge + "time.sleep(0.5); import signal; os.kill(os.getpid(), signal." + signal + ")"},
                  "POLICY=huge_first & +SLURM_PROCID=3 & +SLURM_JOB_ID=77 & +SLURM_STEP_ID=0");
    CAPTURE(wrapper, outcome.err);
    CHECK((contains(outcome.err, "hugefirst: rank 3 on ") && contains(outcome.err, "did not exit: rank 3, python3")));
    const auto file = nlohmann::json::parse(read_file(folder / "77/s.json"));
    KernelsWord(outcome.out).check(file["resident_peak_bytes"], file["huge_bytes_at_peak"]);
    CHECK((file["ending"] == "unfinished" && file["job_id"] == 77 && file["step_id"] == 0 &&
           file["host"]["peak_bytes"] > 100 << 20));
    if (*wrapper != '\0') CHECK(file["signal"] == signal);
  }
}

TEST_CASE("partial statistics stay when everything is killed, and go when the process exits") {
  const Words program = {"/usr/bin/python3", "-c", half_huge + "time.sleep(100)"};
  for (const bool is_under_run : {true, false}) {
    const TemporaryFolder folder;
    Words words = is_under_run ? command({"run", "--"}) : Words{};
    words.insert(words.end(), program.begin(), program.end());
    Process process(words,
                    std::string(is_under_run ? "bare & " : "") + "STATS=" + folder / "s/ & +TMPDIR=" + folder / "");
    process.wait_for_output("ready");
    wait_for_partial_record(folder / "s", is_under_run ? 200 : 80);
    kill(process.pid(), SIGKILL);
    process.finish();
    const auto report = reported(folder / "s");
    CHECK((report["processes"].size() == 1 && report["processes"][0]["ending"] == "unfinished"));
    CHECK((report["resident"]["peak_bytes"] >= (is_under_run ? 200 : 80) << 20 &&
           report["host"]["peak_bytes"] >= 100 << 20));
  }
  for (const std::string ending : {"", "os.execv('/bin/true', ['true'])"}) {
    const TemporaryFolder folder;
    run({"/usr/bin/python3", "-c", half_huge + ending}, "STATS=" + folder / "");
    const auto processes = reported(folder / "")["processes"];
    CHECK((processes.size() == 1 && processes[0]["ending"] == "exited"));
  }
}

TEST_CASE("a job's statistics are those of its program, whatever is around it") {
  const TemporaryFolder folder;
  const auto peak_in = [&](const std::string& name) {
    return reported(folder / name)["resident"]["peak_bytes"].get<long>() >> 20;
  };
  // The script dies of the signal before the program does, and only the program's section names a file.
  write_file(folder / "conf", "[python3]\nstats=" + folder / "own/");
  Words words = command({"run", "--config", folder / "conf", "sh", "-c", R"(/usr/bin/python3 -c "$0"; true)",
                         "import os, signal; signal.signal(15, lambda *_: (time.sleep(1), os.kill(os.getpid(), 9)))\n" +
                             half_huge + "time.sleep(100)"});
  words.insert(words.begin(), "setsid");
  Process cancelled(words, "bare");
  cancelled.wait_for_output("ready");
  kill(-cancelled.pid(), SIGTERM);
  CHECK_HAS(cancelled.finish().err, "resident peak: 2");
  CHECK(peak_in("own") >= 200);

  // A helper that it dismisses, and the command under the same preload.
  run(command(
          {"run", "/usr/bin/python3", "-c",
           half_huge +
               "import subprocess as s\nhelper = s.Popen([sys.executable, '-c', 'a = bytearray(b\"x\") * (40 << 20); "
               "print(flush=True); input()'], "
               "stdin=s.PIPE, stdout=s.PIPE)\nhelper.stdout.read(1); time.sleep(0.3); helper.kill(); helper.wait()"}),
      "STATS=" + folder / "s.json");
  CHECK(peak_in("s.json") >= 200);
  CHECK_HAS(hugefirst({"run", "/usr/bin/python3", "-c", half_huge + "os.execv('/bin/true', ['true'])"}).err,
            "resident peak: 2");

  write_file(folder / "empty.json", "");
  const Outcome partial = hugefirst({"report", folder / ""});
  CHECK((partial.status == 1 && contains(partial.err, "it is empty") && contains(partial.out, "resident peak")));
}

// Jobs of many ranks.
#include <unistd.h>
#include <nlohmann/json.hpp>

#include "test/harness/command.hpp"

using namespace test;

namespace {

// On four local ranks, which talk through shared memory.
Outcome launched(const TemporaryFolder& folder, Words before, const Words& after = {}) {
  before.insert(before.begin(), {"env", "-C", folder / ""});
  before.insert(before.end(), {"mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca",
                               "btl", "self,vader", "-n", "4"});
  before.insert(before.end(), after.begin(), after.end());
  static const TemporaryFolder programs;
  static const Outcome compiled =
      run({"mpicc", "-O1", "-o", programs / "mpi_sum", SOURCE_DIR "/test/cli/mpi_sum.c"}, "bare");
  REQUIRE(compiled.err.empty());
  before.push_back(programs / "mpi_sum");
  Outcome outcome = run(before, "bare");
  CAPTURE(outcome.err);
  CHECK((outcome.status == 0 && outcome.out == "30\n"));
  return outcome;
}

std::size_t summaries_in(const std::string& text) { return split(' ' + text, "fall-backs").size() - 1; }

std::size_t entries_in(const std::string& folder) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

}  // namespace

TEST_CASE("an MPI job gives one summary, with run inside or outside mpirun") {
  const TemporaryFolder folder;
  for (const Outcome& outcome :
       {launched(folder, {}, command({"run", "--policy", "auto", "--"})), launched(folder, command({"run", "--"}))}) {
    CHECK(summaries_in(outcome.err) == 1);
    CHECK_HAS(outcome.err, "ranks: 4 of 4, on 1 node\n");
    CHECK_HAS(outcome.err, " MiB (rank 3)\n");
  }
  CHECK(entries_in(folder / "") == 0);
}

TEST_CASE("the ranks of an MPI job keep their files apart") {
  const TemporaryFolder folder;
  const auto with = [&](const std::string& statistics, const std::string& trace = "") {
    return launched(folder, {},
                    {"-x", "LD_PRELOAD=" + built("lib/libhugefirst.so"), "-x", "HUGEFIRST_STATS=" + statistics, "-x",
                     "HUGEFIRST_TRACE=" + trace});
  };
  CHECK(summaries_in(with("1", "traces").err) == 1);
  const auto processes = nlohmann::json::parse(hugefirst({"report", "--json", folder / "traces"}).out)["processes"];
  CHECK((processes.size() == 4 && processes[3]["rank"] == 3 &&
         processes[3]["hostname"] == split(read_file("/proc/sys/kernel/hostname"), "\n")[0]));

  with("all/of/them/");
  CHECK(entries_in(folder / "all/of/them") == 4);
  with("s.json");
  CHECK(nlohmann::json::parse(read_file(folder / "s.json"))["rank"] == 0);
  CHECK(nlohmann::json::parse(read_file(folder / "s.rank3.json"))["ranks"] == 4);
  CHECK_HAS(hugefirst({"report", folder / "s.json", folder / "s.rank2.json"}).out, "ranks: 2 of 4");
}

TEST_CASE("the variables of Slurm and torchrun make ranks into a job") {
  for (const std::string variables : {"SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_PROCID",
                                      "SLURM_PROCID=0 MASTER_PORT=29500 WORLD_SIZE=3 RANK"}) {
    const TemporaryFolder folder;
    const std::string script =
        "cd \"$1\"; for rank in 0 1 2; do " + variables + "=$rank \"$0\" run true & sleep 0.1; done; wait";
    const Outcome outcome = run({"sh", "-c", script, built("bin/hugefirst"), folder / ""}, "bare");
    CHECK((summaries_in(outcome.err) == 1 && entries_in(folder / "") == 0));
    CHECK_HAS(outcome.err, "ranks: 3 of 3");
  }
  // The others' summary does not wait for a rank that was killed, and the next launch has the same variables.
  const TemporaryFolder folder;
  const auto launch = [&](const std::string& second_rank) {
    const std::string script =
        R"(cd "$1"; (sleep 0.2; RANK=0 "$0" run true) & RANK=1 "$0" run )" + second_rank + "; wait";
    return run({"sh", "-c", script, built("bin/hugefirst"), folder / ""}, "bare & +WORLD_SIZE=2").err;
  };
  CHECK(summaries_in(launch("sh -c 'kill -9 $PPID'")) == 1);
  CHECK_HAS(launch("true"), "(2 processes;");
  // A batch script is not a step, whatever the size of its allocation.
  CHECK(!contains(hugefirst({"run", "true"}, "+SLURM_PROCID=0 & +SLURM_NTASKS=8").err, "ranks"));
}

TEST_CASE("a thousand ranks report as one job") {
  const TemporaryFolder folder;
  run({"true"}, "+RANK=0 & +WORLD_SIZE=1000 & STATS=" + folder / "0.json");
  auto json = nlohmann::json::parse(read_file(folder / "0.json"));
  for (int rank = 0; rank < 1000; ++rank) {
    json.update({{"rank", rank}, {"hostname", "node" + std::to_string(rank / 8)}});
    json["host"].update({{"allocations", 3}, {"peak_bytes", (1 + (rank + 7) % 1000) << 20}});
    write_file(folder / std::to_string(rank) + ".json", json.dump());
  }
  const std::string summary = hugefirst({"report", folder / ""}).out;
  CHECK_HAS(summary, " 3,000\n");
  CHECK_HAS(summary,
            "  ranks: 1,000 of 1,000, on 125 nodes\n    host peak from 1 MiB (rank 993) to 1000 MiB (rank 992)\n");
}

TEST_CASE("tasks of an array keep their files apart, and carry their IDs") {
  const TemporaryFolder folder;
  const auto task = [&](const std::string& number, const std::string& settings) {
    return run({"true"}, "+SLURM_ARRAY_JOB_ID=40 & +SLURM_JOB_ID=4" + number + " & +SLURM_ARRAY_TASK_ID=" + number +
                             " & " + settings)
        .err;
  };
  const auto task_in = [&](const std::string& name) {
    return nlohmann::json::parse(read_file(folder / name))["array_task_id"];
  };
  CHECK(task("1", "STATS=" + folder / "s.json").empty());
  CHECK_HAS(task("2", "STATS=" + folder / "s.json"), "s.task2.json; put %a in the path");
  CHECK(task("1", "STATS=" + folder / "s.json").empty());
  CHECK((task_in("s.json") == 1 && task_in("s.task2.json") == 2));
  task("3", "STATS=" + folder / "%A/%j-%a.json & TRACE=" + folder / "t%a");
  CHECK(task_in("40/43-3.json") == 3);
  const auto traced = nlohmann::json::parse(hugefirst({"report", "--json", folder / "t3"}).out)["processes"][0];
  CHECK((traced["job_id"] == 43 && traced["array_job_id"] == 40 && traced["array_task_id"] == 3 &&
         traced["step_id"].is_null()));
}

TEST_CASE("each node prints its own summary, and none touches the working directory") {
  const TemporaryFolder folder, scratch;
  const std::string script = R"(cd "$1"; for rank in $(seq 0 23); do
    SLURM_PROCID=$rank SLURM_NODEID=$((rank / 8)) SLURMD_NODENAME=n$((rank / 8)) "$0" run sleep 0.5 & done; wait)";
  const Outcome outcome = run(
      {"sh", "-c", script, built("bin/hugefirst"), folder / ""},
      "bare & +SLURM_JOB_ID=8 & +SLURM_STEP_NUM_TASKS=24 & +SLURM_STEP_TASKS_PER_NODE=8(x3) & +TMPDIR=" + scratch / "");
  CAPTURE(outcome.err);
  CHECK((summaries_in(outcome.err) == 3 && split(outcome.err, "ranks: 8 of 24").size() == 4));
  CHECK((entries_in(folder / "") == 0 && entries_in(scratch / "") == 0));
}

TEST_CASE("two launches with the same variables never share a summary") {
  const std::string launcher =
      R"(for rank in 0 1; do PMI_RANK=$rank PMI_SIZE=2 MPI_LOCALNRANKS=2 sh -c '"$0" run sleep $1; :' "$0" $1 & done; wait)";
  Process longer({"sh", "-c", launcher, built("bin/hugefirst"), "0.8"}, "bare");
  const Outcome shorter = run({"sh", "-c", launcher, built("bin/hugefirst"), "0.3"}, "bare");
  for (const std::string& text : {shorter.err, longer.finish().err}) {
    CAPTURE(text);
    CHECK((summaries_in(text) == 1 && contains(text, "(2 processes;")));
  }
}

TEST_CASE("a folder that cannot be written is refused before the job") {
  for (const auto& [flag, path] :
       {std::pair("--stats", "/etc/passwd/x/"), {"--stats", "/etc/passwd/%j/s.json"}, {"--trace", "/etc/passwd/t"}}) {
    const Outcome outcome = hugefirst({"run", flag, path, "echo", "ran"});
    CHECK((outcome.status == 1 && outcome.out.empty() && contains(outcome.err, "Not a directory")));
  }
  CHECK(hugefirst({"run", "-q", "--stats", "/proc/s.json", "echo", "ran"}).out.empty());
  const char* const cause = getuid() == 0 ? "Operation not permitted" : "Permission denied";
  if (contains(run({"mkdir", "/sys/a"}, "bare & +LC_ALL=C").err, cause)) {
    CHECK_HAS(hugefirst({"run", "--stats", "/sys/a/b/", "true"}).err, cause);
    CHECK_HAS(run({"true"}, "STATS=/sys/a/b/").err, cause);
  }
}

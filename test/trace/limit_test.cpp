// Long runs: TRACE_LIMIT, ranges of time, and what keeps growing.
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include "test/trace/traced.hpp"

using namespace test;

namespace {

namespace fs = std::filesystem;

// Of the files that are there now, each counted once.
std::uint64_t bytes_on_disk(const std::string& folder) {
  std::map<ino_t, std::uint64_t> sizes;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (struct stat status{}; stat(entry.path().c_str(), &status) == 0)
      sizes[status.st_ino] = static_cast<std::uint64_t>(status.st_size);
  }
  std::uint64_t sum = 0;
  for (const auto& [inode, size] : sizes) sum += size;
  return sum;
}

std::map<std::string, std::uint64_t> by_function(const Json& report, const char* space, const char* list,
                                                 const char* key) {
  std::map<std::string, std::uint64_t> sums;
  for (const Json& site : report[space]["sites"][list])
    sums[site["frames"][0]["function"]] += site[key].get<std::uint64_t>();
  return sums;
}

std::map<std::string, std::uint64_t> leaks_in(const Json& report) {
  auto leaks = by_function(report, "host", "leaked", "leaked_bytes");
  std::erase_if(leaks, [](const auto& entry) { return !entry.first.starts_with("server::") && entry.first != "one"; });
  return leaks;
}

Json report_on(const std::string& folder, Words arguments = {}) {
  arguments.insert(arguments.begin(), {"report", "--json", "--depth", "1", folder});
  const Outcome outcome = run_command(arguments);
  REQUIRE(outcome.err.empty());
  REQUIRE(outcome.status == 0);
  return Json::parse(outcome.out);
}

}  // namespace

TEST_CASE("a limited trace has the live blocks, the peak and the mappings of a whole one") {
  const Words command = subject("repeats_itself", {"150000", GENERATE("1", "4")});
  const Traced unlimited(command), limited(command, "TRACE_LIMIT=400K");
  REQUIRE(limited.ran_cleanly());
  CHECK((bytes_on_disk(unlimited.folder()) > 800 * hf::KiB && bytes_on_disk(limited.folder()) <= 400 * hf::KiB));
  const Json all = report_on(unlimited.folder());
  for (const bool has_older : {true, false}) {
    const Json kept = report_on(limited.folder());
    CHECK(leaks_in(kept) == leaks_in(all));
    CHECK((leaks_in(kept)["server::fills_cache"] == 300 * 777 && leaks_in(kept)["one"] == 1001));
    CHECK(by_function(kept, "host", "peak", "peak_bytes")["server::spikes"] == 64 * mebibyte);
    CHECK(by_function(kept, "mapped", "leaked", "leaked_bytes")["server::maps"] == 12 * mebibyte);
    CHECK(by_function(kept, "mapped", "peak", "peak_bytes")["server::maps"] == 16 * mebibyte);
    CHECK(
        (kept["resident"]["parts"]["malloc"] >= 63 * mebibyte && kept["resident"]["parts"]["mapped"] >= 15 * mebibyte));
    CHECK((kept["detail_from_seconds"] > 0 && kept["events"] < all["events"] && kept["processes"].size() == 1));
    CHECK(kept["processes"][0]["threads"] == all["processes"][0]["threads"]);
    CHECK_HAS(limited.report().out, "there is full detail from ");
    CHECK(fs::remove(limited.files().at(0).string() + ".older") == has_older);
  }
}

TEST_CASE("a limited trace opens while it is written and after a kill at any moment, and keeps to its limit") {
  std::mt19937 random(1);
  for (int round = 0; round < 6; ++round) {
    const TemporaryFolder scratch;
    const std::string folder = scratch / "t", limit = round == 0 ? "none" : "300K";
    Process process(subject("repeats_itself", {"1000000000", "3"}),
                    "TRACE_SAMPLE=0 & TRACE_LIMIT=" + limit + " & TRACE=" + folder);
    process.wait_for_output("ready");
    const Outcome running = run_command({"report", "--json", "--depth", "1", "--from", "0", folder});
    std::uint64_t most = 0;
    for (auto looks = 1 + random() % 30; looks != 0; --looks) {
      usleep(static_cast<useconds_t>(random() % 10'000));
      kill(process.pid(), SIGSTOP);
      waitpid(process.pid(), nullptr, WUNTRACED);
      most = std::max(most, bytes_on_disk(folder));
      kill(process.pid(), looks == 1 ? SIGKILL : SIGCONT);
    }
    CHECK(process.finish().err.empty());
    CHECK((round == 0 || most <= 300 * hf::KiB));
    for (const Json& report : {Json::parse(running.out), report_on(folder)}) {
      CHECK(report["processes"][0]["ending"] == "unfinished");
      CHECK(leaks_in(report)["server::fills_cache"] == 300 * 777);
    }
    CHECK(Json::parse(running.out)["processes"][0]["is_running"] == true);
  }
}

TEST_CASE("a limit that is too small, or a full disk, ends the trace with one line and leaves it readable") {
  for (const char* const limit : {"1K", "64K", "300K"}) {
    const Traced traced(subject("has_many_stacks", {"50000"}), std::string("TRACE_LIMIT=") + limit);
    CHECK((traced.outcome.status == 0 && split(traced.outcome.err, "hugefirst: ").size() == 2));
    CHECK_HAS(traced.outcome.err, "which is too small for the live blocks");
    CHECK_HAS(traced.report().out, "HUGEFIRST_TRACE_LIMIT was too small");
    CHECK(bytes_on_disk(traced.folder()) <= *hf::parse_size(limit));
  }
  for (const char* const blocks : {"60", "150", "300"}) {
    Words command = subject("repeats_itself", {"100000", "2"});
    command.insert(command.begin(), {"sh", "-c", std::string("ulimit -f ") + blocks + "; exec \"$@\"", "sh"});
    const Traced traced(command, "TRACE_LIMIT=400K");
    CHECK(traced.outcome.status == 0);
    CHECK_HAS(traced.outcome.err, "is cut here: File too large");
    CHECK(leaks_in(report_on(traced.folder()))["server::fills_cache"] == 300 * 777);
  }
}

TEST_CASE("history gives way to the live blocks") {
  const Traced traced(subject("wanders"), "TRACE_LIMIT=200K");
  CHECK(traced.ran_cleanly());
  CHECK(leaks_in(report_on(traced.folder()))["server::drips"] == 300 * 100);
}

TEST_CASE("a thread that is stopped in a signal handler holds up no other") {
  CHECK(Traced(subject("stops_a_thread"), "TRACE_LIMIT=1M & POLICY=off").ran_cleanly());
}

TEST_CASE("a slow leak leads what keeps growing, above caches, steps and busy requests") {
  const Traced traced(subject("serves", {"2000"}), GENERATE("POLICY=off", "POLICY=off & TRACE_LIMIT=300K"));
  REQUIRE(traced.ran_cleanly());
  const Json growing = report_on(traced.folder())["host"]["sites"]["growing"];
  REQUIRE(!growing.empty());
  CHECK(growing[0]["frames"][0]["function"] == "server::drips");
  CHECK((growing[0]["bytes_per_second"] > 600'000 && growing[0]["bytes_per_second"] < 1'400'000));
  for (const char* const name : {"fills_cache", "fills_late", "spikes", "renews_entry"})
    CHECK(!contains(growing.dump(), name));
  CHECK_HAS(traced.report().out, "What keeps growing, host");
}

TEST_CASE("each worker's growth is judged by its own life") {
  const Json growing = report_on(Traced(subject("adds_workers")).folder())["host"]["sites"]["growing"];
  CHECK((growing.size() == 1 && growing.at(0)["frames"][0]["function"] == "server::drips"));
}

TEST_CASE("a range of time has its own peak, counts and leaks, in reports and exports") {
  const Traced traced(subject("serves", {"2000"}), GENERATE("POLICY=off", "POLICY=off & TRACE_LIMIT=300K"));
  const Json all = report_on(traced.folder()), late = report_on(traced.folder(), {"--from", "1s"});
  CHECK((all["host"]["peak_bytes"] > 96 * mebibyte && late["host"]["peak_bytes"] < 80 * mebibyte));
  CHECK(by_function(late, "host", "peak", "peak_bytes")["server::fills_cache"] == 32 * mebibyte);
  CHECK((!leaks_in(late).contains("server::fills_cache") && leaks_in(late)["server::fills_late"] == 16 * mebibyte));
  CHECK((leaks_in(late)["server::drips"] > 600'000 && leaks_in(late)["server::drips"] < 1'600'000));

  CHECK((all["resident"]["peak_bytes"] > 64 * mebibyte && late["resident"]["peak_bytes"] < 60 * mebibyte));
  CHECK(late["host"]["sites"]["grown"][0]["frames"][0]["function"] == "server::fills_late");

  const Json early = report_on(traced.folder(), {"--to", "1.3s"});
  CHECK(std::abs(report_on(traced.folder(), {"--to", "-1s"})["to_seconds"].get<double>() + 1 -
                 all["seconds"].get<double>()) < 0.001);
  CHECK((early["host"]["peak_bytes"] == all["host"]["peak_bytes"] && !leaks_in(early).contains("server::fills_late")));
  CHECK((leaks_in(early)["server::fills_cache"] == 32 * mebibyte &&
         early["detail_from_seconds"] == all["detail_from_seconds"]));
  const std::string clock = "@" + std::to_string(all["start_unix_seconds"].get<double>() + 1);
  CHECK(std::abs(report_on(traced.folder(), {"--from", clock})["from_seconds"].get<double>() - 1) < 0.001);

  const std::string folded =
      run_command({"export", "-f", "folded", "--from=1s", "--figure=leaked_bytes", traced.folder()}).out;
  CHECK((contains(folded, "fills_late 16777216") && !contains(folded, "fills_cache")));
  for (const Json& event : Json::parse(run_command({"export", "-f", "perfetto", "--from=1s", traced.folder()}).out)
                               .at("traceEvents")
                               .get<std::vector<Json>>())
    CHECK((event["ph"] == "M" || event["ts"] >= 1'000'000));

  CHECK_HAS(traced.report({"--from", "1h"}).err, "nothing was traced at --from 1h: the traces cover ");
  CHECK_HAS(traced.report({"--from", "2s", "--to", "1s"}).err, "--from 2s is later than --to 1s");
  CHECK(traced.report({"--to", "soon"}).status == 2);
}

TEST_CASE("a refusal names its limit, and a setting that would have let it through") {
  const auto shortage = [](const Words& command, const std::string& settings) {
    return Traced(command, settings).json()["out_of_memory"].at(0);
  };
  const Json limited = shortage(subject("runs_out_of_memory", {"9000000"}), "HOST_LIMIT=100M");
  CHECK((limited["limit"] == "HUGEFIRST_HOST_LIMIT" && limited["limit_bytes"] == 100 * mebibyte));
  const std::string setting = limited["setting"].get<std::string>().substr(std::strlen("HUGEFIRST_"));
  CHECK(shortage(subject("runs_out_of_memory", {"9000000"}), setting)["held_bytes"] >=
        limited["held_bytes"].get<int>() + 9'000'000);
  const Json by_kernel = shortage(subject("runs_out_of_memory", {"3000"}), "TRACE_SAMPLE=512K");
  CHECK(by_kernel["limit"].get<std::string>().starts_with("ulimit -"));
}

// What reaches the trace, whatever the program does.
#include <hugefirst/hook.h>

#include <csignal>
#include <set>

#include "test/trace/traced.hpp"

using namespace test;

namespace {

// Each address must be allocated and released by turns. Returns the sizes of the blocks that are left.
std::multiset<std::uint64_t> check_order(const std::vector<Event>& events, std::uint64_t untraced = 0) {
  std::map<std::uint64_t, std::uint64_t> live, released;
  std::uint64_t faults = 0, now = 0;
  for (const Event& event : events) {
    const std::uint64_t address = event.addresses[0];
    faults += event.microseconds < std::exchange(now, event.microseconds) ? 1 : 0;
    if (event.op == Op::allocate) faults += live.emplace(address, event.size()).second ? 0 : 1;
    if (event.op == Op::keep) faults += live.emplace(address, released[address]).second ? 0 : 1;
    if (event.op != Op::release && event.op != Op::try_release) continue;
    faults += live.contains(address) ? 0 : 1;
    released[address] = live[address];
    live.erase(address);
  }
  CHECK(faults <= untraced);
  std::multiset<std::uint64_t> sizes;
  for (const auto& [address, size] : live) sizes.insert(size);
  return sizes;
}

}  // namespace

TEST_CASE("the whole malloc family is recorded under every kind of policy") {
  const std::string hook = "HOOKS=" + built("test/pass_through.so");
  for (const std::string& settings :
       Words{"", "POLICY=huge_only", "POLICY=off", "HOST_LIMIT=1G", "STATS=/dev/null", hook}) {
    CAPTURE(settings);
    Traced traced(subject("whole_family"), settings);
    REQUIRE(traced.ran_cleanly());
    // What loading a plugin allocates is not the program's.
    const auto left = check_order(traced.events(), settings == hook ? 8 : 0);
    for (const std::uint64_t size : {1001UL, 1002UL, 70'003UL, 1004UL, 1005UL, 1006UL}) {
      CHECK(traced.allocations_of(size).size() == 1);
      CHECK(left.count(size) == (size == 1004 || size == 1005 ? 1 : 0));
    }
    CHECK(traced.allocations_of(1006).at(0).attributes.policy == HUGEFIRST_NORMAL_ONLY_P2P);
    CHECK(traced.json()["host"]["failures"] == 1);
  }
}

TEST_CASE("an event has the policy that a rule chose, and what came of it") {
  Traced traced(subject("fills_large_buffers"), "RULES=size>1M policy=huge_first_p2p & no_thp");
  const std::vector<Event> blocks = traced.allocations_of(32 * mebibyte);
  REQUIRE(blocks.size() == 3);
  CHECK(blocks[0].attributes.policy == HUGEFIRST_HUGE_FIRST_P2P);
  CHECK(blocks[0].attributes.flags == (HUGEFIRST_BLOCK_FELL_BACK | HUGEFIRST_BLOCK_P2P));
  CHECK(blocks[1].attributes.flags == (blocks[0].attributes.flags | hf::trace::cache_hit));
  CHECK(blocks[0].thread == traced.json()["processes"][0]["pid"]);
}

TEST_CASE("a large block's pages are measured under the address that the program has") {
  Traced traced(subject("fills_large_buffers"), "POLICY=auto");
  std::multiset<std::uint64_t> measured;
  for (const Event& event : traced.events()) {
    if (event.op == Op::measure) measured.insert(event.addresses[0]);
  }
  REQUIRE(traced.allocations_of(32 * mebibyte).size() == 3);
  for (const Event& block : traced.allocations_of(32 * mebibyte)) CHECK(measured.count(block.addresses[0]) == 1);
}

TEST_CASE("an address that passes between threads reads back in order") {
  for (const char* const settings :
       {"", "TRACE_SAMPLE=4K", "TRACE_SAMPLE=512K", "POLICY=off", "POLICY=auto & TRACE_SAMPLE=512K"}) {
    Traced traced(subject("addresses_change_hands"), settings);
    REQUIRE(traced.ran_cleanly());
    const auto left = check_order(traced.events());
    CHECK(left.count(1001) + left.count(3001) + left.count(5001) + left.count(2 * mebibyte + 1) == 0);
    CHECK(traced.allocations_of(2 * mebibyte + 1).size() == 320);
  }
}

TEST_CASE("threads that have ended pass their buffers on") {
  Traced traced(subject("threads_come_and_go"));
  std::set<std::uint64_t> threads;
  for (const Event& event : traced.allocations_of(1001)) threads.insert(event.thread);
  CHECK(threads.size() == 400);
  CHECK(hf::cli::TraceFile(traced.files().at(0)).thread_buffers().size() <= 4);
}

TEST_CASE("samples are scaled to the true counts") {
  const Json exact = Traced(subject("many_sizes")).json()["host"];
  for (const auto& [interval, tolerance] : {std::pair("8K", 0.08), {"512K", 0.5}}) {
    const Traced traced(subject("many_sizes"), std::string("TRACE_SAMPLE=") + interval);
    const Json sampled = traced.json();
    for (const char* const key : {"allocations", "allocated_bytes", "peak_bytes"}) {
      CHECK(std::abs(sampled["host"][key].get<double>() / exact[key].get<double>() - 1) < tolerance);
    }
    CHECK(sampled["events"] < exact["allocations"].get<int>() / 20);
    CHECK(sampled["host"]["leaked_bytes"] < 3 * mebibyte);
    CHECK_HAS(traced.report().out, "estimates");
  }
}

TEST_CASE("a sudden end loses no event") {
  for (const auto& [how, ending] : {std::pair("_exit", "exited"),
                                    {"abort", "unfinished"},
                                    {"crash", "unfinished"},
                                    {"kill", "unfinished"},
                                    {"exec", "exec"}}) {
    CAPTURE(how);
    Traced traced(subject("ends_suddenly", {how}));
    const auto left = check_order(traced.events());
    CHECK((left.count(101) == 120'000 && left.count(1001) == 1));
    CHECK(traced.json()["processes"][0]["ending"] == ending);
    CHECK((traced.json()["host"]["leaked_blocks"] > 120'000) == (ending != std::string("exec")));
  }
}

TEST_CASE("an end in the middle of other threads' events leaves a sound trace") {
  for (int round = 0; round < 6; ++round) {
    Traced killed(subject("is_killed_at_work", {std::to_string(500 + 9000 * round)}));
    CHECK(killed.outcome.status == -SIGKILL);
    CHECK(check_order(killed.events()).count(1001) <= 3);
    CHECK(killed.json()["processes"][0]["ending"] == "unfinished");
    const Traced exited(subject("exits_while_threads_work"));
    CHECK(exited.ran_cleanly());
    CHECK(exited.json()["processes"][0]["ending"] == "exited");
  }
}

TEST_CASE("each process image has a trace of its own, which only its owner can read") {
  Traced traced(subject("has_children"));
  REQUIRE(traced.ran_cleanly());
  const Json processes = traced.json()["processes"];
  REQUIRE(processes.size() == 4);
  std::multiset<std::uint64_t> owners;
  for (std::size_t i = 0; i < processes.size(); ++i) {
    CHECK(processes[i]["ending"] == "exited");
    CHECK(std::filesystem::status(processes[i]["file"]).permissions() == std::filesystem::perms(0600));
    std::uint64_t sizes = 0;
    for (const std::uint64_t size : {1001U, 1002U, 1003U, 1004U}) sizes += size * traced.allocations_of(size, i).size();
    owners.insert(sizes);
  }
  CHECK(owners == std::multiset<std::uint64_t>{0, 1002, 1003, 1001 + 1004});
}

TEST_CASE("the program's descriptors and folder are its own") {
  const TemporaryFolder folder;
  Traced traced(subject("takes_over_the_descriptors", {folder / "own"}));
  CHECK(traced.ran_cleanly());
  CHECK(traced.allocations_of(101).size() == 200'000);
  CHECK(std::filesystem::file_size(traced.files().at(0)) < 2 * traced.events().size());
}

TEST_CASE("a full disk ends the trace and not the program") {
  Traced traced(subject("fills_the_disk"));
  CHECK(traced.outcome.status == 0);
  CHECK(split(traced.outcome.err, "\n").size() == 1);
  CHECK_HAS(traced.outcome.err, "tracing stopped");
  CHECK(traced.allocations_of(101).size() > 1000);
  CHECK_HAS(traced.report().out,
            "is cut, and only what comes before that is counted: recording stopped: File too large");
  const Outcome nowhere = run(subject("known_sites"), "TRACE=/dev/null/x");
  CHECK((nowhere.status == 0 && contains(nowhere.err, "cannot trace to /dev/null/x/")));
}

TEST_CASE("a module that is loaded where another stood has its own names") {
  Traced traced(subject("loads_modules_in_one_place", {built("test/module_one.so"), built("test/module_two.so")}));
  CHECK(traced.outcome.out == "same place\n");
  CHECK(traced.stack_of(1001).starts_with("one allocate loads_modules_in_one_place "));
  CHECK(traced.stack_of(1002).starts_with("two allocate loads_modules_in_one_place "));
  const std::string notes = run({"readelf", "-n", built("test/module_two.so")}, "bare").out;
  const Json modules = traced.json()["modules"];
  const auto two = std::find_if(modules.begin(), modules.end(),
                                [](const Json& m) { return m["path"] == built("test/module_two.so"); });
  REQUIRE(two != modules.end());
  CHECK((*two)["unloads"] == 1);
  CHECK_HAS(notes, "Build ID: " + (*two)["build_id"].get<std::string>() + "\n");
}

TEST_CASE("stacks are walked through odd frames, and end safely at impossible ones") {
  Traced traced(subject("has_odd_stacks"));
  REQUIRE(traced.ran_cleanly());
  CHECK(split(traced.stack_of(1001), "descends ").size() == 42);
  CHECK_HAS(traced.stack_of(1001), " __libc_start_main");
  CHECK(split(traced.stack_of(1002), " ").size() == hf::trace::max_frames);
  CHECK_HAS(traced.stack_of(1003), "subject::leaks subject::realigns_its_stack has_odd_stacks ");
  CHECK_HAS(traced.stack_of(1004), " __libc_start_main");
  CHECK(traced.stack_of(1005) == "subject::leaks [generated code] ");
  CHECK(traced.stack_of(1006).starts_with("subject::leaks "));
}

TEST_CASE("a stack is never mistaken for the one before it") {
  Traced traced(subject("takes_random_turns"));
  REQUIRE(traced.ran_cleanly());
  int checked = 0, wrong = 0;
  for (const Event& event : traced.events()) {
    if (event.op != Op::allocate || event.size() < 10'081 || event.size() >= 10'162) continue;
    std::size_t path = 1;
    for (const std::string& name : split(traced.names_in(event.stack()), " ")) {
      if (name.starts_with("subject::turn_")) path = 3 * path + static_cast<std::size_t>(name.back() - '0');
    }
    ++checked;
    wrong += 10'000 + path != event.size() ? 1 : 0;
  }
  CHECK((checked == 20'000 && wrong == 0));
}

TEST_CASE("the counts for a real program are valgrind's") {
  const Words command = {"sqlite3", ":memory:",
                         "CREATE TABLE t AS SELECT value, hex(zeroblob(value % 300)) "
                         "FROM generate_series(1, 3000); SELECT count(*) FROM t"};
  Words checked = {"valgrind", "--run-libc-freeres=no", "--undef-value-errors=no"};
  checked.insert(checked.end(), command.begin(), command.end());
  std::string summary = run(checked, "bare").err;
  std::erase(summary, ',');
  const Json host = Traced(command).json()["host"];
  CHECK_HAS(summary, "total heap usage: " + host["allocations"].dump() + " allocs");
  CHECK_HAS(summary, host["allocated_bytes"].dump() + " bytes allocated");
  CHECK_HAS(summary,
            "in use at exit: " + host["leaked_bytes"].dump() + " bytes in " + host["leaked_blocks"].dump() + " blocks");
}

// hugefirst report and hugefirst export.
#include "test/trace/traced.hpp"

using namespace test;

namespace {

std::string top_function(const Json& sites) { return sites.at(0).at("frames").at(0).at("function"); }

Json advice_for(const Traced& traced, const std::string& kind) {
  const Json report = traced.json();
  for (const Json& advice : report["advice"]) {
    if (advice["kind"] == kind) return advice;
  }
  return {};
}

Traced on_gpu(const std::string& name, const std::string& settings = "") {
  return Traced({built("test/gpu_scenarios"), "--body", name},
                "TRACE_SAMPLE=512K & FAKE_CUDA_MIB=1024 & +LD_LIBRARY_PATH=" + built("fake-cuda") + " & " + settings);
}

}  // namespace

TEST_CASE("a report names who held the peak, leaked and churned") {
  const Traced traced(subject("known_sites"));
  const Json report = traced.json(), sites = report["host"]["sites"], frames = sites["peak"][0]["frames"];
  CHECK(sites["peak"][0]["peak_bytes"] == 48 * mebibyte);
  CHECK((frames[0]["function"] == "subject::inlined_leaf" && frames[0]["inlined"] == true));
  CHECK((frames[1]["function"] == "subject::holds_the_peak" && frames[2]["function"] == "known_sites"));
  const Words source = split(read_file(frames[1]["file"].get<std::string>()), "\n");
  CHECK(source.at(frames[1]["line"].get<std::size_t>() - 1) == "  return inlined_leaf(size);");
  CHECK(top_function(sites["leaked"]) == "subject::leaks");
  CHECK(sites["leaked"][0]["leaked_bytes"] == 3 * (2 * mebibyte + 1));
  CHECK(sites["leaked"][0]["peak_bytes"] == 0);
  CHECK((top_function(sites["frequent"]) == "subject::churns" && sites["frequent"][0]["allocations"] == 5000));
  CHECK(sites["short_lived"][0]["short_lived"] > 4900);
  CHECK(sites["peak"][0]["short_lived"] == 0);
  const auto resident = report["processes"][0]["peak_resident_bytes"].get<long>();
  CHECK(std::abs(resident - traced.outcome.peak_kib * 1024) < 8 << 20);
  CHECK_HAS(traced.report().out, "48 MiB  subject::inlined_leaf  subjects.cpp:");
}

TEST_CASE("running out of host memory shows the request and the holders") {
  for (const auto& [size, settings] : {std::pair("9000000", "HOST_LIMIT=100M"), {"3000", "TRACE_SAMPLE=512K"}}) {
    const Traced traced(subject("runs_out_of_memory", {size}), settings);
    const Json shortages = traced.json()["out_of_memory"];
    REQUIRE(!shortages.empty());
    CHECK(top_function(shortages) == "subject::leaks");
    CHECK_HAS(shortages[0]["holders"].dump(), "\"peak_bytes\":41943040");
    CHECK_HAS(traced.report().out, "Out of host memory at ");
  }
}

TEST_CASE("dense buffers on normal pages get advice, and sparse ones none") {
  const Words dense = subject("fills_large_buffers");
  CHECK(advice_for(Traced(dense, "POLICY=normal_only"), "normal_pages")["setting"] == "HUGEFIRST_HOST_POLICY=auto");
  CHECK(advice_for(Traced(dense, "POLICY=huge_first & THRESHOLD=1G"), "normal_pages")["setting"] ==
        "HUGEFIRST_THRESHOLD=1M");
  const Traced without(dense, "POLICY=huge_first & no_thp");
  CHECK(advice_for(without, "normal_pages")["setting"] == "HUGEFIRST_PAGES=hugetlb,thp");
  CHECK(top_function(without.json()["host"]["sites"]["fallbacks"]) == "subject::leaks");
  const Json sparse = Traced(subject("fills_large_buffers", {"sparsely"}), "POLICY=normal_only").json();
  NEED("PAGEMAP_SCAN");
  CHECK(sparse["host"]["measured_bytes"] != 0);
  CHECK(sparse["advice"].empty());
}

#if WITH_CUDA
TEST_CASE("one report has all three spaces, and following its advice works") {
  const Traced first = on_gpu("trains");
  REQUIRE(first.ran_cleanly());
  const Json report = first.json(), shortage = report["out_of_memory"].at(0);
  CHECK((report["device"]["peak_bytes"] == 300 * mebibyte && report["pinned"]["peak_bytes"] == 16 * mebibyte));
  CHECK((report["device"]["leaked_bytes"] == 200 * mebibyte && report["pinned"]["leaked_bytes"] == 0));
  CHECK((shortage["space"] == "device" && shortage["size"] == 900 * mebibyte &&
         shortage["held_bytes"] == 200 * mebibyte));
  CHECK_HAS(shortage["frames"].dump(), "subject::run_step");
  CHECK_HAS(shortage["holders"].dump(), "subject::load_weights");
  CHECK(top_function(advice_for(first, "pageable_copies")["sites"]) == "subject::read_batch");
  CHECK(advice_for(first, "pageable_copies")["sites"][0]["recopied_bytes"] == 20 * 24 * mebibyte);

  std::string settings;
  for (const Json& advice : report["advice"]) settings += '+' + advice["setting"].get<std::string>() + " & ";
  CHECK(settings == "+HUGEFIRST_SETTLE=pin & +HUGEFIRST_DEVICE_CACHE=100M & ");
  const Json second = on_gpu("trains", settings).json();
  CHECK(second["advice"].empty());
  CHECK((second["device"]["cache_hits"] == 19 && second["host"]["settled_pinned_bytes"] == 24 * mebibyte));
  CHECK(second["pinned"]["peak_bytes"] == 40 * mebibyte);
}

TEST_CASE("a GPU's peak is split into tensors, the idle reserve, other blocks and the cache") {
  const std::string driver = "+FAKE_CUDA_MIB=1024 & +LD_LIBRARY_PATH=" + built("fake-cuda");
  const Traced traced({built("test/uses_known_pool")}, driver);
  REQUIRE(traced.ran_cleanly());
  const Json report = traced.json(), gpu = report["device"]["gpus"].at(0), shortage = report["out_of_memory"].at(0);
  CHECK(gpu["parts"] == Json{{"tensors", 40 * mebibyte},
                             {"idle_reserve", 24 * mebibyte},
                             {"other", 10 * mebibyte},
                             {"cache", 4 * mebibyte}});
  CHECK((gpu["peak_bytes"] == 74 * mebibyte && gpu["tensor_peak_bytes"] == 50 * mebibyte));
  CHECK_HAS(report["device"]["sites"]["peak"][0].dump(), "keep_outputs");
  CHECK(!contains(report["device"]["sites"]["peak"].dump() + gpu["holders"].dump(), "scratch"));
  CHECK_HAS(gpu["at_tensor_peak"]["holders"][0].dump(), "scratch");
  CHECK((shortage["size"] == 30 * mebibyte && shortage["held_bytes"] == 74 * mebibyte));
  CHECK(!contains(report["notes"].dump(), "segments"));
  CHECK_HAS(traced.report().out, "PyTorch's idle reserve");

  const Traced unknown({built("test/uses_unknown_pool")}, driver);
  CHECK(unknown.ran_cleanly());
  CHECK_HAS(unknown.report().out, "PyTorch is shown as the segments of its pool");
}

TEST_CASE("device memory is held until the driver has really let go of it") {
  const Traced traced = on_gpu("frees_in_every_way");
  REQUIRE(traced.ran_cleanly());
  const Json report = traced.json();
  CHECK(report["device"]["peak_bytes"] == 68 * mebibyte);
  CHECK(report["device"]["leaked_bytes"] == 7 * mebibyte);
  CHECK((report["pinned"]["allocations"] == 1 && report["pinned"]["leaked_bytes"] == 0));
}
#endif

TEST_CASE("ranks report as one job") {
  const Traced traced(subject("known_sites", {"30"}), "+RANK=1");
  run(subject("known_sites"), "+RANK=0 & TRACE_SAMPLE=0 & TRACE=" + traced.folder() + "/rank-%r");
  const Json report = traced.json();
  const Json& processes = report["processes"];
  CHECK((processes.at(0)["rank"] == 0 && processes.at(1)["rank"] == 1));
  CHECK_HAS(processes[0]["file"].get<std::string>(), "/rank-0/");
  CHECK((report["host"]["peak_process"] == 1 && report["host"]["peak_bytes"] == processes[1]["host"]["peak_bytes"]));
  CHECK(report["host"]["sites"]["leaked"][0]["leaked_blocks"] == 33);
  CHECK(report["host"]["sites"]["peak"][0]["peak_blocks"] == 30);
  CHECK_HAS(traced.report().out, "in trace_subjects (rank 1, pid ");
}

TEST_CASE("two runs are compared") {
  const Traced before(subject("known_sites")), after(subject("known_sites", {"5"}));
  const Json change = after.json({"--diff", before.folder()})["diff"]["host"]["sites"]["leaked"];
  CHECK(top_function(change) == "subject::leaks");
  CHECK((change[0]["before"] == 3 * (2 * mebibyte + 1) && change[0]["after"] == 5 * (2 * mebibyte + 1)));
  CHECK_HAS(run_command({"report", "--diff", after.folder(), before.folder()}).out, "-4 MiB  subject::leaks");
  CHECK_HAS(run_command({"report", "--diff", after.folder(), after.folder()}).err, "has only one run");
}

TEST_CASE("conditions set the exit status") {
  const Traced traced(subject("known_sites"));
  const std::string peak = traced.json()["host"]["peak_bytes"].dump();
  for (const auto& [condition, status] : std::map<std::string, int>{{"peak>40M", 3},
                                                                    {"Host.Peak > 1 GiB", 0},
                                                                    {"leak>6mb", 3},
                                                                    {"leaks>7M", 0},
                                                                    {"device.peak>0", 0},
                                                                    {"peak>" + peak, 0},
                                                                    {"peak>=" + peak, 3},
                                                                    {"peak", 2},
                                                                    {"peek>1G", 2},
                                                                    {"peak>much", 2},
                                                                    {"host>1", 2}}) {
    CAPTURE(condition);
    const Outcome outcome = run_command({"report", "--fail-if", condition, traced.folder()});
    CHECK((outcome.status == status && outcome.err.empty() == (status == 0)));
  }
}

TEST_CASE("a binary that is missing or rebuilt gives no names") {
  const TemporaryFolder folder;
  for (const std::string kind : {"", "_without_id"}) {
    write_file(folder / "m.so", read_file(built("test/module_one" + kind + ".so")));
    const Traced traced(subject("loads_modules_in_one_place", {folder / "m.so"}));
    CHECK_HAS(traced.report({"--top", "99"}).out, " one  module.c:");
    usleep(20'000);
    write_file(folder / "m.so", read_file(built("test/module_two.so")));
    const std::string text = traced.report({"--top", "99"}).out;
    CHECK_HAS(text, "m.so: it has been rebuilt or replaced since the trace");
    CHECK((contains(text, " m.so+0x") && !contains(text, "module.c")));
    std::filesystem::remove(folder / "m.so");
    CHECK_HAS(traced.report({"--top", "99"}).out, "m.so: it is missing");
  }
}

TEST_CASE("a bad file among good ones is named, and no output replaces a trace") {
  const Traced traced(subject("known_sites"));
  const std::string good = traced.files().at(0), contents = read_file(good);
  CHECK(traced.report({"--json", "-o", good}).status == 2);
  CHECK(read_file(good) == contents);
  CHECK_HAS(traced.report({"-o", "/dev/full"}).err, "No space left");
  write_file(traced.folder() + "/other.trace", "something else");
  const Outcome outcome = traced.report();
  CHECK((outcome.status == 1 && contains(outcome.out, "subject::churns")));
  CHECK_HAS(outcome.err, "other.trace: it is not a hugefirst trace");
}

TEST_CASE("exports hold the report's figures") {
  const Traced traced(subject("known_sites"));
  const auto exported = [&](const std::string& format, const Words& more = {}) {
    Words words = {"export", traced.folder(), "--format", format, "-o", traced.scratch / format};
    words.insert(words.end(), more.begin(), more.end());
    CHECK(run_command(words).status == 0);
    return read_file(traced.scratch / format);
  };
  CHECK_HAS(exported("folded"), ";known_sites;subject::holds_the_peak;subject::inlined_leaf 50331648\n");
  CHECK_HAS(exported("folded", {"--figure", "allocations"}), ";subject::churns 5000\n");
  CHECK(exported("folded", {"--space", "device"}).empty());

  const Json timeline = Json::parse(exported("perfetto"));
  std::map<std::string, int> phases;
  std::uint64_t highest = 0;
  for (const Json& event : timeline["traceEvents"]) {
    ++phases[event["ph"]];
    if (event["name"] == "host") highest = std::max(highest, event["args"]["bytes"].get<std::uint64_t>());
  }
  CHECK((phases["b"] == 4 && phases["e"] == 4 && highest == traced.json()["host"]["peak_bytes"]));
  CHECK(!exported("pprof").empty());
}

TEST_CASE("pprof reads its export") {
  NEED_PROGRAM("go");
  const Traced traced(subject("known_sites"));
  CHECK(run_command({"export", traced.folder(), "--format", "pprof", "-o", traced.scratch / "pprof"}).status == 0);
  const auto pprof = [&](const std::string& index) {
    return run({"go", "tool", "pprof", "-top", "-unit=B", "-sample_index=" + index, traced.scratch / "pprof"}, "bare");
  };
  CHECK(pprof("peak_space").err.empty());
  CHECK_HAS(pprof("peak_space").out, " 50331648B ");
  CHECK_HAS(pprof("inuse_space").out, " 6291459B ");
  CHECK_HAS(pprof("inuse_space").out, "  subject::leaks\n");
}

namespace {

void use_page_in(const std::string& browser) {
  if (!std::filesystem::exists(SOURCE_DIR "/node_modules/playwright-core")) SKIP_REST("npm ci has not been run");
  const Outcome outcome = run({"node", SOURCE_DIR "/test/trace/page_test.mjs", built(""), browser}, "bare");
  INFO(outcome.out << outcome.err);
  CHECK(outcome.status == 0);
}

}  // namespace

TEST_CASE("the page works in Chromium") {
  NEED_PROGRAM("chromium");
  use_page_in("chromium");
}

TEST_CASE("the page works in Firefox") {
  NEED_PROGRAM("firefox-esr");
  use_page_in("firefox-esr");
}

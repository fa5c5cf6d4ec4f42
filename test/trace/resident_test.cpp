// hugefirst trace: the resident peak and its parts, mappings, and Python's frames.
#include <csignal>

#include "test/trace/traced.hpp"

using namespace test;

namespace {

struct Observed {
  explicit Observed(Words command, const std::string& settings = "bare") {
    command.insert(command.begin(), {built("bin/hugefirst"), "trace", "-o", scratch / "t", "--"});
    outcome = run(command, settings);
    report = Json::parse(run_command({"report", "--json", scratch / "t"}).out);
  }

  long part_mib(const char* name) const { return report["resident"]["parts"][name].get<long>() >> 20; }

  // The kernel's figure is that of wait4.
  void check_account() const {
    const long peak = report["resident"]["peak_bytes"];
    CHECK(std::abs(peak - outcome.peak_kib * 1024) <= peak / 20);
    long sum = 0;
    for (const long bytes : report["resident"]["parts"]) sum += bytes;
    CHECK((std::abs(sum - peak) < 16 && report["resident"]["parts"]["unexplained"] < peak / 10));
  }

  TemporaryFolder scratch;
  Outcome outcome;
  Json report;
};

}  // namespace

TEST_CASE("each kind of memory is its own part of the resident peak, however that ends") {
  const std::map<std::string, const char*> parts = {{"malloc", "malloc"}, {"mmap", "mapped"},   {"mremap", "mapped"},
                                                    {"sbrk", "mapped"},   {"shared", "shared"}, {"memfd", "shared"}};
  for (const auto& [kind, part] : parts) {
    for (const std::string ending : {"exit", "release", "purge", "kill"}) {
      CAPTURE(kind, ending);
      const Observed traced(subject("fills", {kind, ending}));
      CHECK(traced.outcome.status == (ending == "kill" ? -SIGKILL : 0));
      traced.check_account();
      CHECK(std::abs(traced.part_mib(part) - 96) <= 5);
      if (kind == "malloc") continue;
      const Json& site = traced.report["mapped"]["sites"]["peak"][0];
      CHECK(std::abs((site["peak_bytes"].get<long>() >> 20) - 96) <= 5);
      CHECK_HAS(site["frames"].dump(), "obtains");
      CHECK((traced.report["mapped"]["peak_shared_bytes"] != 0) == (part == std::string("shared")));
    }
  }
}

TEST_CASE("static data, stacks and what the allocator keeps are told apart") {
  const Observed traced(subject("fills_the_rest", {built("test/large_static.so")}));
  traced.check_account();
  CHECK(std::abs(traced.part_mib("static") - 64) <= 2);
  CHECK(std::abs(traced.part_mib("stacks") - 6) <= 1);
  CHECK(traced.part_mib("allocator") >= 32);
}

TEST_CASE("trace adds no memory, and a report says where a policy may have") {
  const Observed traced(subject("touches_sparsely"), "bare & HOST_POLICY=huge_first");
  CHECK(traced.report["resident"]["peak_bytes"] < 32 * mebibyte);
  CHECK(traced.report["mapped"]["peak_bytes"] < 2 * mebibyte);
  CHECK_HAS(traced.outcome.err, "resident peak: ");
  CHECK(traced.report["holders"].at(0)["bytes"] < 8 * mebibyte);
  NEED("thp");
  const Traced changed(subject("touches_sparsely"), "POLICY=huge_first");
  CHECK_HAS(changed.report().out, "so it may have added that much");
}

TEST_CASE("the resident peak can be judged, and a bare peak says what it misses") {
  const Traced traced(subject("fills", {"mmap", "release"}));
  CHECK(traced.report({"--fail-if", "resident>90M"}).status == 3);
  CHECK(traced.report({"--fail-if", "mapped.peak>90M"}).status == 3);
  CHECK(traced.report({"--fail-if", "resident>128M"}).status == 0);
  const Outcome bare = traced.report({"--fail-if", "peak>50M"});
  CHECK(bare.status == 0);
  CHECK_HAS(bare.err, "'resident>SIZE' judges it all");
}

TEST_CASE("a killed descendant gets its peak, and a second run is told from the first") {
  const Observed traced({"sh", "-c", R"("$0" --body fills malloc kill; sleep 0.1)", built("test/trace_subjects")});
  traced.check_account();
  CHECK(!contains(traced.report["notes"].dump(), "runs"));
  const Outcome again = run_command({"trace", "-o", traced.scratch / "t", "true"});
  CHECK(!contains(again.err, "processes"));
  CHECK_HAS(run_command({"report", traced.scratch / "t"}).out, "has 2 runs, and this is the latest");
  CHECK_HAS(run_command({"report", "--run", "all", traced.scratch / "t"}).out, "These traces are of 2 runs");
  CHECK_HAS(run_command({"trace", "-o", "/proc/none", "true"}).err, "cannot write to /proc/none");
}

TEST_CASE("an unseen peak goes to the process and the line that could have had it") {
  const char* const script = R"(
import mmap, os, time
def child(size, ending):
    if (pid := os.fork()) == 0:
        own = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE, 0)
        for at in range(0, size, 4096): own[at] = 1
        ending()
    return os.waitpid(pid, 0)[0]
print(child(128 << 20, lambda: ENDING))
child(4 << 20, lambda: os.kill(os.getpid(), 15)))";
  for (const std::string ending : {"os.kill(os.getpid(), 9)", "os.execv('/bin/true', ['true'])"}) {
    const Words parts = split(script, "ENDING");
    const Observed traced({"/usr/bin/python3", "-c", parts[0] + ending + parts[1]});
    traced.check_account();
    const std::size_t process = traced.report["resident"]["peak_process"];
    CHECK(traced.report["processes"][process]["pid"] == std::stol(traced.outcome.out));
    CHECK(traced.report["mapped"]["sites"]["peak"][0]["frames"].dump().find("child (<string>:5)") != std::string::npos);
  }
}

TEST_CASE("pages that were only read or never touched are not resident, and subshells are no other runs") {
  const char* const script = R"(
import mmap, os
file = os.memfd_create("pages")
os.pwrite(file, b"x" * (32 << 20), 0)
shared = [mmap.mmap(file, 32 << 20) for _ in range(4)]
read = mmap.mmap(-1, 128 << 20, mmap.MAP_PRIVATE)
read.find(b"x")
block = b"x" * (64 << 20)
os.system("(true; /bin/true; :); (/bin/true; :) | cat"))";
  const Observed traced({"/usr/bin/python3", "-c", script});
  CHECK(!contains(traced.report["notes"].dump(), "runs"));
  CHECK(traced.report["mapped"]["peak_shared_bytes"] == 32 * mebibyte);
  NEED("PAGEMAP_SCAN");  // mincore cannot tell them apart.
  CHECK((traced.part_mib("mapped") < 8 && traced.part_mib("malloc") >= 64));
}

TEST_CASE("a job that is cancelled long after its last event has its time and its huge pages") {
  NEED("thp");
  const TemporaryFolder folder;
  const Outcome outcome =
      run_command({"run", "--trace", folder / "t", built("test/trace_subjects"), "--body", "is_cancelled"});
  const Json process = Json::parse(run_command({"report", "--json", folder / "t"}).out)["processes"][0];
  CHECK((outcome.status == -SIGTERM && process["seconds"] >= 1));
  CHECK(process["peak_huge_bytes"] >= 48 * mebibyte);
}

TEST_CASE("the statistics of a killed process have all its long blocks") {
  const TemporaryFolder folder;
  run_command(
      {"run", "--stats", folder / "s.json", built("test/trace_subjects"), "--body", "is_killed_after_long_blocks"});
  const Json host = Json::parse(read_file(folder / "s.json"))["host"];
  CHECK((host["allocations"] >= 100 && host["allocations"] >= host["huge_allocations"]));
}

TEST_CASE("a site that rests on one sample shows that, and does not lead") {
  hf::cli::CallTree tree;
  hf::cli::Symbols symbols(tree);
  using hf::cli::Figure;
  std::array<hf::cli::Site, 2> sites{};
  sites[0].stack = tree.called_by(0, {0, 0});
  sites[0].figures[Figure::allocations] = 18'000;
  sites[0].figures[Figure::allocations_variance] = 18'000.0 * 17'999;
  sites[1].figures[Figure::allocations] = 500;
  const Json list = hf::cli::SiteList(sites, hf::Space::host, symbols, {}).top(Figure::allocations);
  CHECK((list[0]["allocations"] == 500 && list[1]["uncertainty"]["allocations"] > 18'000));
}

TEST_CASE("Python's lines are named in every output") {
  const Outcome checked = run({"/usr/bin/python3", "-B", SOURCE_DIR "/test/suites/python_frames.py",
                               built("bin/hugefirst"), "/usr/bin/python3"},
                              "bare");
  CHECK(checked.err.empty());
  CHECK(checked.status == 0);
  const Traced traced({"/usr/bin/python3", SOURCE_DIR "/test/trace/job.py"}, "TRACE_SAMPLE=512K");
  CHECK_HAS(traced.report({"--top", "20"}).out, "MiB  plain (job.py:16)\n");
  CHECK_HAS(traced.report({"--html"}).out, "plain (job.py:16)");
  for (const char* const format : {"pprof", "perfetto"})
    CHECK_HAS(run_command({"export", "-f", format, traced.folder()}).out, "plain (job.py:16)");
  CHECK_HAS(run_command({"export", "-f", "folded", "--native", traced.folder()}).out,
            "_PyEval_EvalFrameDefault;<module> (job.py:");
}

TEST_CASE("code that takes the place of other code has its own name") {
  const Traced traced({"/usr/bin/python3", "-c", R"py(
import ctypes, marshal
block = ctypes.PyDLL(None).malloc
codes = [marshal.dumps(compile(f"block({2**21 + i})", f"made_{i}.py", "exec")) for i in range(50)]
for code in codes: exec(marshal.loads(code))
# The file name of the code before lay in an arena that has been unmapped.
template = compile("x = bytearray(2_000_000); x = None" + "; y = 1" * 300, "", "exec")
for i in range(300):
    before, name, after = [bytes(400) for _ in range(6000)], "n" * 380 + str(i), [bytes(400) for _ in range(6000)]
    for _ in range(2):
        code = template.replace(co_filename=name)
        exec(code, {})
        code, before, name, after = None, None, "plain", None
)py"},
                      "TRACE_SAMPLE=512K");
  CHECK(traced.ran_cleanly());
  const std::string text = run_command({"export", "-f", "folded", traced.folder()}).out;
  for (int i = 0; i < 50; ++i) CHECK(contains(text, "(made_" + std::to_string(i) + ".py:1)"));
}

TEST_CASE("device and pinned blocks have Python's lines") {
  if (WITH_CUDA == 0) SKIP_REST("this build is host-only");
  const Traced traced({"/usr/bin/python3", "-c", R"py(from ctypes import *
cuda, context, block = CDLL("libcuda.so.1"), c_void_p(), c_void_p()
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(byref(context), 0, 0) == 0
def on_device(): assert cuda.cuMemAlloc_v2(byref(block), c_size_t(2**24)) == 0
def pinned(): assert cuda.cuMemHostAlloc(byref(block), c_size_t(2**23), 0) == 0
on_device(), pinned())py"},
                      "+LD_LIBRARY_PATH=" + built("fake-cuda"));
  REQUIRE(traced.ran_cleanly());
  const Json report = traced.json();
  CHECK_HAS(report["device"]["sites"]["peak"][0]["frames"].dump(), "on_device (<string>:4)");
  CHECK_HAS(report["pinned"]["sites"]["peak"][0]["frames"].dump(), "pinned (<string>:5)");
}

TEST_CASE("an unknown Python gets native stacks and a note, and nonsense for frames does no harm") {
  const Traced later({built("test/false_python"), "3.99.0 (main)"});
  CHECK(later.ran_cleanly());
  CHECK_HAS(later.report().out, "cannot read the frames of Python 3.99.0");
  for (const char* const version : {"3.8.0", "3.10.0", "3.11.0", "3.12.0", "3.14.0"}) {
    const Traced traced({built("test/false_python"), version});
    CHECK(traced.ran_cleanly());
    CHECK(traced.json()["host"]["allocations"] >= 2000);
  }
}

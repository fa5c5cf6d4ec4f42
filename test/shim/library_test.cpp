// The library from outside: what it links and exports, what it prints, and what a small malloc costs.
#include <nlohmann/json.hpp>
#include <regex>
#include <set>

#include "test/harness/command.hpp"

using namespace test;

namespace {

const std::string library = built("lib/libhugefirst.so");

// Per free and malloc, with the loop around them. The difference of two runs leaves start-up out.
double instructions(const std::string& settings) {
  const auto total = [&](const char* pairs) {
    const std::string log =
        run({"valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null", micro, "small1", pairs}, settings).err;
    REQUIRE(contains(log, "Collected : "));
    return std::stod(split(log, "Collected : ")[1]);
  };
  return (total("600000") - total("200000")) / 400'000;
}

}  // namespace

TEST_CASE("the library and the shipped plugins need only libc and the loader") {
  for (const std::string& file :
       {library, built("lib/hugefirst/fail.so"), built("lib/hugefirst/forbid.so"), built("lib/hugefirst/spill.so")}) {
    CAPTURE(file);
    const Outcome dynamic = run({"readelf", "-d", file}, "bare");
    CHECK_HAS(dynamic.out, "[libc.so.6]");
    for (const std::string& line : split(dynamic.out, "\n")) {
      if (contains(line, "(NEEDED)"))
        CHECK((contains(line, "[libc.so") || contains(line, "[ld-linux") || contains(line, "[libdl.so") ||
               contains(line, "[libpthread.so")));
    }
#ifdef NDEBUG
    // The exception runtime would allocate at start-up. Unoptimised, string_view::starts_with keeps a private copy in.
    CHECK(!contains(run({"nm", file}, "bare").out, "__cxa_throw"));
#endif
  }
}

TEST_CASE("the library exports the reviewed list") {
  std::set<std::string> expected, exported;
  for (const std::string& name : split(read_file(SOURCE_DIR "/test/data/exports.txt"), "\n")) {
    if (WITH_CUDA || !(name.starts_with("cu") || name.starts_with("nvml") || name == "__gmon_start__"))
      expected.insert(name);
  }
  for (const std::string& name : split(run({"nm", "-D", "--defined-only", "-j", library}, "bare").out, "\n"))
    exported.insert(name);
  CHECK(exported == expected);
}

#if WITH_CUDA
TEST_CASE("each function of cuda.h that may allocate, free, copy or capture is intercepted or has been reviewed") {
  const std::string header = read_file(CUDA_HEADER), exports = '\n' + read_file(SOURCE_DIR "/test/data/exports.txt");
  const std::string reviewed = '\n' + read_file(SOURCE_DIR "/test/data/cuda-left-alone.txt");
  const std::regex matters("Alloc|Free|apture|Memcpy.*Async|^cu.*(Ctx|Array|Mem).*(Create|Destroy|Reset|Release)");
  std::size_t seen = 0;
  for (const std::string& declaration : split(header, "CUresult CUDAAPI ")) {
    const std::string name = declaration.substr(0, declaration.find_first_of("_( "));
    if (!name.starts_with("cu") || !std::regex_search(name, matters)) continue;
    ++seen;
    CAPTURE(name);
    CHECK((contains(exports, '\n' + name + '\n') || contains(exports, '\n' + name + '_') ||
           contains(reviewed, '\n' + name + '\n')));
  }
  CHECK(seen > 50);
}
#endif

TEST_CASE("a bad option gets one line and the default") {
  const Outcome outcome = run({"echo", "ran"}, "THRESHOLD=big & HOST_POLICY=");
  CHECK(outcome.err == "hugefirst: HUGEFIRST_THRESHOLD=big: expected a size such as 512K, 64MiB or 1.5G (ignored)\n");
  CHECK(outcome.out == "ran\n");
  CHECK_HAS(run({"true"}, "TRESHOLD=1M").err, "HUGEFIRST_TRESHOLD=1M: no such option");
  CHECK(run({micro, "churn", "1"}, "STATS=0").err.empty());
}

TEST_CASE("the statistics file tells what was asked and achieved") {
  const TemporaryFolder folder;
  const std::string program = folder / "a \"b\"\xff";
  std::filesystem::copy(micro, program);
  const auto statistics = [&](const std::string& settings) {
    CHECK(run({program, "churn", "6"}, settings + " & STATS=" + folder / "s.json").err.empty());
    return nlohmann::json::parse(read_file(folder / "s.json"));
  };
  auto json = statistics("RULES=size>1M policy=huge_first; caller=\"no\\such\" policy=2");
  CHECK((json["format"] == 1 && json["program"] == "a \"b\"\ufffd"));
  for (const char* const space : {"host", "device", "pinned"}) {
    for (const char* const key :
         {"allocations", "peak_bytes", "huge_allocations", "fallbacks", "failures", "cache_hits"}) {
      CHECK(json[space][key].is_number_unsigned());
    }
  }
  CHECK(json["rules"] == nlohmann::json::parse(R"([{"text": "size>1M policy=huge_first", "matches": 6},
                                                   {"text": "caller=\"no\\such\" policy=2", "matches": 0}])"));
  CHECK(
      (json["host"]["huge_requests"] == 6 && json["host"]["allocations"] >= 6 && json["host"]["peak_bytes"] > 8 << 20));
  if (!machine_lacks("thp") && !machine_lacks("PAGEMAP_SCAN"))
    CHECK((json["host"]["measured_huge_bytes"] > 12 << 20 &&
           json["host"]["measured_huge_bytes"] == json["host"]["measured_bytes"]));

  json = statistics("POLICY=huge_first & no_thp");
  CHECK((json["host"]["fallbacks"] == 6 && json["host"]["huge_allocations"] == 0 &&
         json["host"]["measured_huge_bytes"] == 0));
}

TEST_CASE("the summary survives what programs do at their end") {
  // coreutils close standard error, and dash ends by _exit.
  CHECK_HAS(run({"sort", "/dev/null"}, "STATS=1").err, "hugefirst: sort (pid ");
  CHECK(split(run({"sh", "-c", "(:); (:)"}, "STATS=yes").err, "hugefirst: sh").size() == 2);
  const TemporaryFolder folder;
  const char* const takes_over =
      "import os, sys; os.closerange(2, 2000); os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)";
  run({"/usr/bin/python3", "-c", takes_over, folder / "own"}, "STATS=1");
  CHECK((std::filesystem::exists(folder / "own") && read_file(folder / "own").empty()));
  CHECK(run({"sh", "-c", "cd \"$0\" && HUGEFIRST_STATS=s.json sh -c 'cd /'", folder / ""}).err.empty());
  CHECK(std::filesystem::exists(folder / "s.json"));

  const Outcome unwritable = run({"sort", "/dev/null"}, "STATS=/no/such/folder.json");
  CHECK((unwritable.status == 0 &&
         unwritable.err == "hugefirst: cannot write statistics to /no/such/folder.json: No such file or directory\n"));
  CHECK_HAS(run({"true"}, "STATS=/dev/full").err, "No space left");
}

TEST_CASE("the summary says when a program has its own malloc") {
  const Outcome outcome = run({built("test/own_malloc")}, "STATS=1");
  CHECK(outcome.out == "own heap\n");
  CHECK_HAS(outcome.err, "note: the host space was bypassed");
  // It takes malloc's address, which makes its own stub stand for the symbol.
  CHECK(!contains(run({"/usr/bin/python3", "-c", ""}, "STATS=1").err, "bypassed"));
}

TEST_CASE("a sanitizer keeps its allocator") {
  const TemporaryFolder folder;
  const auto run_with = [&](const std::string& sanitizer, const std::string& settings) {
    const std::string program = folder / sanitizer, source = SOURCE_DIR "/test/programs/leaky.c";
    REQUIRE(run({"gcc", "-fsanitize=" + sanitizer, source, "-o", program}, "bare").status == 0);
    // ThreadSanitizer cannot live with every layout that a newer kernel may draw.
    if (run({"setarch", "-R", "true"}, "bare").status != 0) return run({program}, settings);
    return run({"setarch", "-R", program}, settings);
  };
  for (const std::string settings : {"POLICY=huge_first", "POLICY=auto"}) {
    if (run_with("thread", "bare").status == 0) CHECK(run_with("thread", settings).out == "kept\n");
    CHECK_HAS(run_with("leak", settings).err, "detected memory leaks");
  }
}

TEST_CASE("the manual's ctypes example runs") {
  const std::string example = split(split(read_file(SOURCE_DIR "/docs/api.md"), "```python\n").at(1), "```").at(0);
  const std::string in_reach = " & +LD_LIBRARY_PATH=" + built("lib");
  for (const std::string settings : {"", "bare & +GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4096"}) {
    const Outcome outcome = run({"/usr/bin/python3", "-c", example}, settings + in_reach);
    CHECK(outcome.err + outcome.out == "67108864 bytes, huge: True\n");
  }
}

TEST_CASE("a small pair costs at most 12 more instructions than in jemalloc") {
#ifndef NDEBUG
  SKIP_REST("this build is not optimised");
#endif
  const double ours = instructions("");
  if (!run({built("test/micro"), "small1", "1"}, "bare & +LD_PRELOAD=libjemalloc.so.2").err.empty())
    SKIP_REST("the system's jemalloc does not load on this glibc");
  // They go to noticing a double free.
  CHECK(ours <= 12 + instructions("+LD_PRELOAD=libjemalloc.so.2"));
  for (const std::string settings :
       {"POLICY=normal_only_p2p", "RULES=size>=1M policy=huge_only; space=device policy=off",
        "HOOKS=fail size>=64K nth=9; forbid space=device; spill"}) {
    CAPTURE(settings);
    CHECK(instructions(settings) < ours + 0.5);
  }
}

// The trace's codec and reader, and the sampling arithmetic.

#include <cstring>
#include <random>
#include <sstream>

#include "cli/common/failure.hpp"
#include "cli/report/exports.hpp"
#include "cli/report/page.hpp"
#include "cli/report/text.hpp"
#include "cli/trace/names.hpp"
#include "core/sampling.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/mutations.hpp"
#include "test/harness/process.hpp"

using namespace hf;

namespace {

std::string sample_trace(const std::string& name) {
  return test::read_file(SOURCE_DIR "/test/data/" + name + ".trace");
}

// The JSON report, after every other output has been made too; or the refusal.
cli::Json read_trace(const std::string& contents) {
  const test::TemporaryFolder folder;
  test::write_file(folder / "t.trace", contents);
  try {
    cli::CallTree tree;
    cli::Symbols symbols(tree);
    std::ostringstream out;
    cli::Job job = cli::open_job({folder / "t.trace"});
    cli::write_perfetto(job, tree, symbols, {}, every_space, out);
    cli::write_pprof(job, symbols, out);
    cli::write_folded(job, symbols, cli::Figure::peak_bytes, out);
    cli::Json document = cli::make_document(job, symbols, {});
    cli::Job again = cli::open_job({folder / "t.trace"});
    cli::PageStacks stacks(again, tree, symbols, 4);
    cli::read_events(again, tree, {{}, true, {}, [&](const cli::Process& process) { stacks.add(process); }});
    out << cli::overview_text(document) << cli::full_text(document) << cli::report_page(again, document, stacks);
    return document;
  } catch (const cli::Failure& failure) {
    return failure.what();
  }
}

}  // namespace

TEST_CASE("numbers, text and addresses read back as written") {
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> values = {0, UINT64_MAX, std::uint64_t{1} << 63U};
  while (values.size() < 5000)
    values.push_back(random() % 2 == 0 ? random() >> random() % 64 : values.back() + random() % 9 * 16 - 64);
  std::vector<std::uint8_t> bytes(values.size() * 32);
  trace::Output out{bytes.data()};
  trace::AddressModel writer, reader;
  for (const std::uint64_t value : values) {
    out.number(value);
    writer.write(value, out);
  }
  out.text("end");
  trace::Input in({bytes.data(), out.cursor});
  CHECK(std::ranges::all_of(values,
                            [&](std::uint64_t value) { return in.number() == value && reader.read(in) == value; }));
  CHECK((in.text() == "end" && in.is_at_end() && !in.has_failed()));
  CHECK((in.number() == 0 && in.has_failed()));
}

TEST_CASE("sampling is without bias at every size") {
  constexpr std::uint64_t mean = 512 * KiB;
  std::uint64_t state = 1;
  for (int i = 0; i < 1000; ++i) {
    const std::uint64_t random = sampling::next_random(state);
    REQUIRE(std::abs(static_cast<double>(sampling::gap_bytes(mean, random)) +
                     mean * std::log(static_cast<double>(random) / 0x1p64)) < 8);
  }
  for (const std::uint64_t size : {20 * KiB, mean, 2 * mean}) {
    double estimate = 0;
    for (int i = 0; i < 200'000; ++i) {
      if (size > sampling::gap_bytes(mean, sampling::next_random(state))) estimate += sampling::weight(size, mean);
    }
    CHECK(std::abs(estimate / 200'000 - 1) < 0.03);
  }
}

TEST_CASE("a sample's weight is the same in integers") {
  std::mt19937_64 random(1);
  for (int i = 0; i < 10'000; ++i) {
    const std::uint64_t size = 1 + (random() >> (44 + random() % 20)), mean = 1 + (random() >> (24 + random() % 40));
    const double expected = static_cast<double>(size) * sampling::weight(size, mean);
    REQUIRE(std::abs(static_cast<double>(sampling::weighted_bytes(size, mean)) - expected) <= 2 + expected / 1e6);
  }
}

TEST_CASE("only lasting growth counts, and seldom noise") {
  const auto growth = [](const std::function<float(float)>& bytes_at) {
    cli::Means means;
    for (std::size_t i = 0; i < means.size(); ++i) means[i] = bytes_at(static_cast<float>(i));
    return cli::sustained_growth(means);
  };
  CHECK(growth([](float part) { return 1000 + 100 * part; }) == 1600);
  CHECK(growth([](float part) { return part < 30 ? 100 * part : 0; }) == 1400);
  CHECK(growth([](float part) { return std::max(100 * (part - 22), 0.0F); }) > 0);
  CHECK(growth([](float part) { return 100 * part + (part > 20 ? 1e6F : 0); }) < 2000);
  CHECK(growth([](float part) { return 1e9F * std::min(part, 12.0F); }) == 0);
  CHECK(growth([](float part) { return 1e9F * std::clamp(part, 14.0F, 24.0F); }) == 0);
  for (const float gap : {2.0F, 5.5F, 9.0F}) {
    const auto step = [&](float part, float number) {
      return 1e9F * std::clamp(part - 28.5F + number * gap, 0.0F, 1.0F);
    };
    CHECK(growth([&](float part) { return step(part, 0) + step(part, 1) + step(part, 2); }) == 0);
  }
  CHECK(growth([](float part) { return 1e9F * std::fmod(part, 12.0F); }) == 0);
  std::mt19937 random(1);
  int alarms = 0;
  for (int i = 0; i < 10'000; ++i)
    alarms += growth([&](float) { return static_cast<float>(random() % 1000); }) > 0 ? 1 : 0;
  CHECK(alarms < 5);
}

TEST_CASE("times in a trace are read as people type them") {
  setenv("TZ", "CET-1", 1);
  tzset();
  // From noon on Monday, 2 March 2026, for four days.
  constexpr std::int64_t second = 1'000'000, hour = 3600 * second, start = 1'772'449'200 * second, length = 96 * hour;
  const std::map<std::string, std::int64_t> times = {{"0", 0},
                                                     {"6s", 6 * second},
                                                     {"+2h", 2 * hour},
                                                     {"1.5", 1'500'000},
                                                     {"1d 2h", 26 * hour},
                                                     {"START", 0},
                                                     {"end", length},
                                                     {"-30m", length - hour / 2},
                                                     {"2 hours ago", length - 2 * hour},
                                                     {"end - 1d", 72 * hour},
                                                     {"now-1h", 95 * hour},
                                                     {"Tuesday", 12 * hour},
                                                     {"tue 14:00", 26 * hour},
                                                     {"Monday", -12 * hour},
                                                     {"11:00", 95 * hour},
                                                     {"13:00:01.5", 73 * hour + 1'500'000},
                                                     {"2pm", 74 * hour},
                                                     {"2026-03-03", 12 * hour},
                                                     {"2026-03-02 12:00:06", 6 * second},
                                                     {"2026-03-02T12:00Z", hour},
                                                     {"2026-03-02T12:00:00-02:00", 3 * hour},
                                                     {"@1772449201.25", 1'250'000}};
  for (const auto& [text, expected] : times) {
    CAPTURE(text);
    CHECK(cli::Moment("--from", text).within(start, length) == expected);
  }
  CHECK(cli::Moment("--to", "15:00").within(start, length, 26 * hour) == 27 * hour);
  CHECK(cli::Moment("--from", "Saturday").within(start, length) == -60 * hour);
  for (const char* const text : {"", "soon", "-", "ago", "25:00", "2026-13-01", "6 parsecs", "@", "tuesday noonish"})
    CHECK_THROWS_AS(cli::Moment("--from", text), cli::Failure);
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 100; ++round) {
    for (const auto& [text, expected] : times) {
      try {
        accepted +=
            std::abs(cli::Moment("--to", test::mutated(text, random)).within(start, length)) < INT64_MAX / 2 ? 1 : 0;
      } catch (const cli::Failure& failure) {
        REQUIRE(failure.status() == cli::usage_status);
      }
    }
  }
  CHECK(accepted > 20);
}

TEST_CASE("names are shortened") {
  for (const auto& [symbol, name] : std::map<std::string, std::string>{
           {"_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_",
            "std::vector::_M_realloc_insert"},
           {"_Znwm", "operator new"},
           {"_ZnamSt11align_val_t", "operator new[]"},
           {"_ZNK1AltERKS_", "A::operator<"},
           {"_ZlsIiEv1AT_", "operator<<"},
           {"_ZplIdEv1AT_", "operator+"},
           {"_ZNK1AcvbEv", "A::operator bool"},
           {"_ZN12_GLOBAL__N_14workB5cxx11Ev.cold", "work"},
           {"_ZZ4mainENKUliE_clEi", "main::{lambda#1}::operator()"},
           {"_Z12operator_sumv", "operator_sum"},
           {"_Z4makeIiEPKcv", "make"},
           {"parse.part.0", "parse"},
           {"fopen@@GLIBC_2.2.5", "fopen"},
           {"get<std::pair<int, int> >", "get"},
           {"_Zbroken", "_Zbroken"}}) {
    CHECK(cli::short_name(symbol.c_str()) == name);
  }
}

TEST_CASE("a name that doubles with each template is shortened at once, and wrappers are plumbing") {
  std::string name = "_Z4takeI4PairIiiE";
  for (const char level : std::string("123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
    name += fmt::format("S0_IS{0}_S{0}_E", level);
  CHECK(cli::short_name((name + "Evv").c_str()) == "take");
  for (const char* const wrapper :
       {"xmalloc", "g_malloc0", "PyMem_RawCalloc", "c10::alloc_cpu", "alloc::raw_vec::finish_grow"})
    CHECK(cli::is_plumbing(wrapper, "program"));
  CHECK(!cli::is_plumbing("allocate_grid", "program"));
}

TEST_CASE("a trace of format 2 opens whole") {
  const cli::Json report = read_trace(sample_trace("trace-2"));
  CHECK((report["processes"][0]["ending"] == "unfinished" && report["resident"]["peak_bytes"] > 96 * MiB));
  CHECK((report["resident"]["parts"]["shared"] >= 32 * MiB && report["mapped"]["peak_shared_bytes"] >= 32 * MiB));
  CHECK(report["host"]["sites"]["peak"][0]["frames"][0]["function"] == "<module> (<string>:5)");
}

TEST_CASE("a trace of format 3 opens whole, with its node's record") {
  cli::CallTree tree;
  cli::Symbols symbols(tree);
  cli::Job job = cli::open_job({SOURCE_DIR "/test/data/trace-3.trace"},
                               {cli::read_node_record(SOURCE_DIR "/test/data/node-1.job")});
  cli::read_events(job, tree);
  const cli::Json report = cli::make_document(job, symbols, {}), parts = report["resident"]["job"]["parts"];
  CHECK((report["processes"][0]["ending"] == "exited" && report["other_processes"][0]["signal"] == "SIGKILL"));
  CHECK((parts["copied"].get<std::size_t>() / MiB == 48 && parts["shared"] == 16 * MiB));
  CHECK_HAS(report["holders"].dump(), "/memfd:batch");
}

TEST_CASE("no damage to a node's record crashes the reader") {
  const std::string good = test::read_file(SOURCE_DIR "/test/data/node-1.job");
  const test::TemporaryFolder folder;
  std::mt19937 random(4);
  int read = 0;
  for (int round = 0; round < 60; ++round) {
    std::string bad = good;
    for (int edits = 0; edits < 8; ++edits) {
      const std::size_t at = bad.find_first_of("0123456789", 40 + random() % (bad.size() - 60));
      if (at != std::string::npos) bad.replace(at, 1, std::array{"1", "9", "99999999"}[random() % 3]);
    }
    test::write_file(folder / "n.job", round % 10 == 0 ? bad.substr(0, random() % bad.size()) : bad);
    try {
      cli::CallTree tree;
      cli::Symbols symbols(tree);
      cli::Job job = cli::open_job({SOURCE_DIR "/test/data/trace-3.trace"}, {cli::read_node_record(folder / "n.job")});
      cli::PageStacks stacks(job, tree, symbols, 4);
      cli::read_events(job, tree, {{}, true, {}, [&](const cli::Process& process) { stacks.add(process); }});
      const cli::Json document = cli::make_document(job, symbols, {});
      read += (cli::overview_text(document) + cli::report_page(job, document, stacks)).empty() ? 0 : 1;
    } catch (const cli::Failure& failure) {
      CHECK_HAS(failure.what(), "n.job");
    }
  }
  CHECK(read > 30);
}

TEST_CASE("a series keeps its peaks within a bounded number of points") {
  std::mt19937_64 random(5);
  cli::Series series;
  std::vector<std::uint64_t> values;
  for (std::uint64_t time = 0; time < 2000; ++time) series.add(time, values.emplace_back(random() % 1000 * MiB), 48);
  CHECK(series.points.size() == 48);
  for (std::uint64_t time = 0; time < values.size(); ++time) REQUIRE(series.highest(time, time) >= values[time]);
  CHECK(series.highest(0, 2000) == std::ranges::max(values));
}

TEST_CASE("a checkpoint of format 2 opens whole") {
  const cli::Json report = read_trace(sample_trace("trace-2-limited"));
  CHECK((report["processes"][0]["ending"] == "exited" && report["detail_from_seconds"] > 0));
  CHECK((report["host"]["sites"]["peak"][0]["peak_bytes"] == 64 * MiB && report["mapped"]["leaked_bytes"] == 12 * MiB));
  CHECK(report["host"]["sites"]["leaked"].dump().find("\"leaked_bytes\":233100,") != std::string::npos);
}

TEST_CASE("traces of format 1 open whole") {
  for (const auto& [name, ending] : {std::pair("trace-1", "exited"), {"trace-1-killed", "unfinished"}}) {
    const cli::Json report = read_trace(sample_trace(name));
    CHECK((report["processes"][0]["ending"] == ending && report["processes"][0]["rank"] == 3));
    CHECK((report["device"]["allocations"] == 21 && report["device"]["peak_bytes"] == 300 * MiB));
    CHECK((report["device"]["leaked_bytes"] == 200 * MiB && report["device"]["cache_hits"] == 19));
    CHECK((report["pinned"]["peak_bytes"] == 40 * MiB && report["host"]["settled_pinned_bytes"] == 24 * MiB));
    CHECK((report["host"]["measured_bytes"] == 24 * MiB && report["out_of_memory"][0]["size"] == 900 * MiB));
  }
}

TEST_CASE("rarer records of format 1 open whole") {
  const cli::Json frees = read_trace(sample_trace("trace-1-frees")),
                  threads = read_trace(sample_trace("trace-1-threads"));
  CHECK((frees["device"]["peak_bytes"] == 68 * MiB && frees["device"]["leaked_bytes"] == 7 * MiB));
  CHECK((threads["processes"][0]["ending"] == "exited" && threads["host"]["huge_allocations"] == 320));
  CHECK(threads["host"]["leaked_bytes"] < 2 * MiB);
}

TEST_CASE("a file that cannot be read gets its cause") {
  const std::string good = sample_trace("trace-1");
  CHECK_HAS(read_trace("").dump(), "it is empty");
  CHECK_HAS(read_trace("\177ELF").dump(), "it is not a hugefirst trace");
  CHECK_HAS(read_trace(good.substr(0, 20)).dump(), "it is cut inside its header");
  CHECK_HAS(read_trace(good.substr(0, 60)).dump(), "it is cut before its first event");
  CHECK_HAS(read_trace(std::string(good).replace(16, 1, "\4")).dump(), "it has format 4, from a later hugefirst");
  CHECK(read_trace(good + "more")["processes"][0]["ending"] == "damaged");
  const cli::Json cut = read_trace(good.substr(0, good.size() - 8));
  CHECK((cut["processes"][0]["ending"] == "cut" && cut["device"]["peak_bytes"] == 300 * MiB));
}

TEST_CASE("damage to a finished trace is noticed, or changes nothing") {
  const std::string good = sample_trace("trace-1");
  cli::Json expected = read_trace(good);
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    std::string bad = good;
    char& byte = bad[random() % bad.size()];
    byte = static_cast<char>(byte ^ 1 << random() % 8);
    cli::Json report = read_trace(bad);
    if (report.is_string() || report["processes"][0]["ending"] != "exited") continue;
    expected["processes"][0]["file"] = report["processes"][0]["file"];
    REQUIRE(report == expected);
  }
}

TEST_CASE("no damage to a trace's events crashes the reader") {
  const std::string good = sample_trace(GENERATE("trace-1-killed", "trace-2", "trace-2-limited", "trace-3"));
  std::vector<std::size_t> places;
  for (std::size_t at = 0; at < good.size(); ++at) {
    if (good[at] != 0) places.push_back(at);
  }
  const char* const asked = std::getenv("FUZZ_ROUNDS");
  std::mt19937 random(3);
  int whole = 0, damaged = 0;
  for (int round = asked != nullptr ? std::stoi(asked) : 80; round > 0; --round) {
    std::string bad = good;
    for (auto edits = 1 + random() % 3; edits != 0; --edits) {
      const std::size_t at = places[random() % places.size()],
                        run = random() % 8 == 0 ? std::min<std::size_t>(9, bad.size() - at) : 1;
      bad.replace(at, run, run, static_cast<char>(random() % 2 == 0 ? random() : random() % 16));
    }
    test::repair_checksums(bad);
    const cli::Json report = read_trace(bad);
    if (!report.is_string()) ++(report["processes"][0]["ending"] == "damaged" ? damaged : whole);
  }
  CHECK((whole > 5 && damaged > 5));
}

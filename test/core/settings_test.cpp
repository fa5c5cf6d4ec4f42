#include "core/settings.hpp"

#include <random>

#include "core/launcher.hpp"
#include "core/resident.hpp"
#include "core/rule.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/mutations.hpp"
#include "test/harness/process.hpp"

using namespace hf;

namespace {

struct Read {
  explicit Read(std::string_view site, std::string_view own = "", std::initializer_list<const char*> variables = {}) {
    const Program python{"/usr/bin/python3.11", "/opt/my tools/python3"};
    Complaint complaint;
    for (const char* const variable : variables) REQUIRE(settings.read_variable(variable, complaint));
    Complaint lines;
    settings.read_file({"site", site, Layer::site}, python, Settings::Checked::lines_in_force, lines);
    settings.read_file({"own", own, Layer::own}, python, Settings::Checked::lines_in_force, lines);
    config = settings.config();
    problems = lines.view();
  }

  Settings settings;
  Config config;
  std::string problems;
};

}  // namespace

TEST_CASE("a settings file is read as people save it") {
  for (const char* const text : {"THRESHOLD=2M", "\xef\xbb\xbfThreshold = 2M\r\n", "# a\r; b\rthreshold=2M\r",
                                 "  threshold: \"2 MiB\"  # it's why", "export HUGEFIRST_THRESHOLD='2m' ; why",
                                 "threshold 2M", "--threshold=2M", "[DEFAULT]\nthreshold=1G\nthreshold=2M"}) {
    CAPTURE(text);
    const Read read(text);
    CHECK((read.config.threshold_bytes == 2 * MiB && read.problems.empty()));
  }
  const Read lists("rules = size>1M policy=auto ; caller='a #b' policy=2 # why\nhooks = './a b.so' 'x'\nstats = a#b/");
  CHECK(lists.config.rules == "size>1M policy=auto ; caller='a #b' policy=2");
  CHECK((lists.config.plugins == "'./a b.so' 'x'" && lists.config.statistics_path == "a#b/"));
}

TEST_CASE("sections match a program by name or path") {
  for (const std::string heading :
       {"[python3]", "[python3.11]", "[ python* ] # all", "[ls, python3]", "[ls python3]", "[/usr/*]",
        "[/opt/my tools/*]", "[ls \"/opt/my tools/python3\"]", "[program=python3]"}) {
    CAPTURE(heading);
    CHECK(!Read("stats=1\n" + heading + "\nenabled = no").config.reports());
  }
  for (const std::string heading : {"[python]", "[bin]", "[/python3]"})
    CHECK(Read(heading + "\noff\nnonsense").config.is_enabled);
  CHECK(Read("[python3]\nOff", "", {"HUGEFIRST_POLICY=auto"}).config.policy(Space::host).is_off());
  CHECK(Read("[python3]\noff", "", {"HUGEFIRST_ENABLED=1"}).config.is_enabled);
}

TEST_CASE("a later layer of settings wins") {
  const std::string site = "[python3]\nthreshold=2M\n[*]\nthreshold=1M\nhost_policy=auto\nmappings=auto\nhooks=spill";
  CHECK(Read(site).config.threshold_bytes == 2 * MiB);
  CHECK(Read(site).settings.of("THRESHOLD").line == 2);
  CHECK(Read(site, "threshold=3M").config.threshold_bytes == 3 * MiB);
  CHECK(Read(site, "threshold=").config.threshold_bytes == MiB);
  CHECK(Read(site, "threshold=3M", {"HUGEFIRST_THRESHOLD=4M"}).config.threshold_bytes == 4 * MiB);
  CHECK(Read(site, "", {"HUGEFIRST_THRESHOLD="}).config.threshold_bytes == 2 * MiB);
  const Config off = Read(site, "", {"HUGEFIRST_POLICY=off", "HUGEFIRST_HOOKS=none"}).config;
  CHECK((off.policy(Space::host).is_off() && !off.follows_mappings() && off.plugins.empty()));
}

TEST_CASE("a bad line of a settings file is named, and the others hold") {
  for (const auto& [line, cause] :
       {std::pair("threshold = big", "site:2: threshold = big: expected a size"),
        {"treshold=1M", "did you mean THRESHOLD?"},
        {"stats='a", "a quote is not closed"},
        {"policy", "expected POLICY = a value"},
        {"config=/x", "cannot name another"},
        {"run_folder=/x", "no such option"},
        {"rules=policy=1\nrules=policy=2", "site:3: rules=policy=2: line 2 has given RULES"},
        {"[python3\nthreshold=9M\n[*]", "expected [PROGRAM]"}}) {
    const std::string text = std::string("threshold=2M\r\n") + line + "\nlive=1";
    const Read read(text);
    CHECK_HAS(read.problems, cause);
    CHECK((read.config.threshold_bytes == 2 * MiB && read.config.is_live));
  }
  CHECK_HAS(Read(std::string_view("\xff\xfep\0o\0", 6)).problems, "save it as UTF-8");
  CHECK_HAS(Read("a\nb\nc\nd\ne\nf").problems, "2 more bad lines");
}

TEST_CASE("a damaged settings file gives valid settings") {
  std::mt19937 random(4);
  for (int i = 0; i < 10'000; ++i) {
    const std::string text =
        test::mutated("policy = 'auto' # a\n[x, \"python3\"]\nrules = size>1M policy=1; program=a* policy=2\n", random);
    const Read read(text);
    Complaint complaint;
    if (!read.config.policy(Space::host).is_valid() || !check_rules(read.config.rules, complaint)) FAIL(text);
  }
}

TEST_CASE("unlimited is a limit") {
  const Config config = Read("host_limit=1G\nhost_limit=Unlimited\ndevice_cache=unlimited\npin_limit=infinity").config;
  CHECK((!config.host_limit.is_set() && !config.pin_limit.is_set() && config.device_cache.of(GiB) == GiB));
  CHECK_HAS(Read("device_reserve=unlimited").problems, "expected a size");
}

TEST_CASE("Slurm says how many ranks a node has") {
  for (const auto& [node, ranks] : {std::pair("0", 5U), {"3", 4U}, {"4", 1U}, {"5", 0U}}) {
    test::Words words = {"SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=18", "SLURM_STEP_TASKS_PER_NODE=5,4(x3),1",
                         std::string("SLURM_NODEID=") + node};
    std::array<char*, 5> environment = {words[0].data(), words[1].data(), words[2].data(), words[3].data()};
    CHECK(place_in_job(environment.data())->ranks_here == ranks);
  }
}

TEST_CASE("the huge share at the peak is that of the latest high measurement") {
  HighestSample sample;
  sample.take(1000, 100);
  sample.take(500, 500);
  CHECK(sample.at(1000).huge_bytes == 100U);
  sample.take(990, 495);
  CHECK(sample.at(1200).huge_bytes == 600U);
  CHECK(!sample.at(3000).huge_bytes);
}

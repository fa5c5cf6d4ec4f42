// HUGEFIRST_HOOKS, the shipped plugins and HUGEFIRST_RULES, on the host.
#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

template <class Function>
Function* from_library(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(built("test/lookup_plugin.so").c_str(), RTLD_NOW), name));
}

void* allocate_in_library(void* (*allocate)(std::size_t), std::size_t size) {
  return from_library<void*(void* (*)(std::size_t), std::size_t)>("call_allocator")(allocate, size);
}

bool is_huge_when_filled(void* block, std::size_t size) {
  return pages_around(std::memset(block, 1, size), size).are_all_huge();
}

}  // namespace

// Prints + or - for each of twenty allocations of 2 MiB, which a library makes through operator new.
HELPER(twenty_allocations) {
  for (int i = 0; i < 20; ++i) {
    if (i == 18 && !arguments().empty()) usleep(1'100'000);
    try {
      operator delete(allocate_in_library(operator new, 2 * MiB));
      std::putchar('+');
    } catch (const std::bad_alloc&) {
      std::putchar('-');
    }
  }
}

SCENARIO(plugins_load_in_order_with_their_arguments, {"bare"}) {
  const TemporaryFolder folder;
  std::filesystem::copy_file(built("test/watcher.so"), folder / "my; watcher.so");
  const Outcome outcome = run_helper(
      "twenty_allocations", "HOOKS= '" + folder / "my; watcher.so" + "' one \"two words\"  n=3 ;; fail size>1M nth=2;");
  CHECK_HAS(outcome.out, "[one][two words][n=3] saw ");
  CHECK_HAS(outcome.out, "+-++");
  CHECK_EQ(outcome.err, "");
  // The second sees only what the first lets by.
  CHECK_EQ(run_helper("twenty_allocations", "HOOKS=fail size>1M nth=2; fail size>1M nth=3").out,
           "+-+-++++++++++++++++");
  CHECK_EQ(run_helper("twenty_allocations", "HOOKS=fail size>1M nth=3; fail size>1M nth=2").out,
           "+--+++++++++++++++++");
  std::filesystem::copy_file(built("test/watcher.so"), folder / "here.so");
  std::filesystem::current_path(folder / "");
  CHECK_HAS(run_helper("twenty_allocations", "HOOKS=here.so x").out, "[x] saw ");
}

SCENARIO(a_bad_plugin_gets_one_line_and_the_program_runs_on, {"bare"}) {
  const std::vector<std::pair<std::string, std::string>> causes = {
      {"/no/such/plugin.so", "No such file"},
      {"nosuch", "no shipped plugin has this name"},
      {"fail:nth=1", "separate plugins with ;"},
      {"/etc/passwd", "invalid ELF header"},
      {built("test/lookup_plugin.so"), "registered no hook"},
      {built("test/broken_1.so"), "its hook was refused: it has interface version 99"},
      {built("test/broken_2.so"), "it has interface version 99, and this library has 2"},
      {built("test/broken_3.so") + " 'the licence ran out'", "it failed to start: the licence ran out"},
      {"fail", "it needs nth=N or share=P%"},
      {"fail nth=0", "nth takes a whole number from 1"},
      {"fail share=10", "share takes a fraction"},
      {"fail nth=1 sise>1M", "\"sise>1M\": unknown term"},
      {"spill hard", "it takes no arguments"}};
  for (const auto& [plugin, cause] : causes) {
    const Outcome outcome = run_helper("twenty_allocations", "HOOKS=" + plugin + "; fail size>1M nth=1");
    CHECK_HAS(outcome.err, cause);
    CHECK_EQ(split(outcome.err, "\n").size(), 1);
    CHECK_EQ(outcome.out, "-" + std::string(19, '+'));
  }
}

SCENARIO(fail_picks_a_seeded_share, {"bare"}) {
  const auto pattern = [](const std::string& more) {
    return run_helper("twenty_allocations", "HOOKS=fail size>=2 MiB " + more).out;
  };
  CHECK_EQ(pattern("share=50% seed=4"), pattern("share=0.5 seed=4"));
  CHECK(pattern("share=50% seed=4") != pattern("share=50% seed=5"));
  CHECK_EQ(pattern("share=100%"), std::string(20, '-'));
  CHECK_EQ(pattern("share=1 space=device"), std::string(20, '+'));
  CHECK_EQ(pattern("share=1 caller=libother*"), std::string(20, '+'));
  CHECK_EQ(pattern("nth=20 caller=lookup_*"), std::string(19, '+') + '-');
  long failures = 0;
  for (int seed = 0; seed < 20; ++seed)
    failures += std::ranges::count(pattern("share=25% seed=" + std::to_string(seed)), '-');
  CHECK(failures > 70 && failures < 130);
}

SCENARIO(forbid_names_the_caller_after_the_warm_up, {"bare"}) {
  const Outcome reported = run_helper("twenty_allocations", "HOOKS=forbid size>1M after=17");
  CHECK(reported.status == 0 && reported.out == std::string(20, '+'));
  CHECK_EQ(split(reported.err, "\n").size(), 3);
  CHECK_HAS(reported.err,
            "hugefirst: forbid: host allocation of 2097152 bytes from " + built("test/lookup_plugin.so+0x"));
  CHECK_HAS(reported.err, "(call_allocator)");
  CHECK_EQ(run_helper("twenty_allocations", "HOOKS=forbid size>1M after=20 action=abort").status, 0);
  CHECK_EQ(run_helper("twenty_allocations", "HOOKS=forbid size>1M after=19 action=abort").status, -SIGABRT);
  CHECK_EQ(split(run_helper("twenty_allocations", "HOOKS=forbid size>1M after=1s", {"pause"}).err, "\n").size(), 2);
}

SCENARIO(a_plugin_in_the_sdk_form_serves, {"HOOKS=" + built("test/sdk_form.so")}) {
  for (const std::size_t size : {1UL, 3 * MiB})
    CHECK_EQ(std::string(static_cast<char*>(opaque(malloc(size))) - 48), "from the SDK form");
}

HELPER(overrun) { free(opaque(std::memset(opaque(malloc(100)), 1, std::stoul(arguments().at(0))))); }

SCENARIO(the_manuals_example_finds_an_overrun, {"bare"}) {
  const std::string settings = "HOOKS=" + built("test/guard_bytes.so");
  CHECK_EQ(run_helper("overrun", settings, {"100"}).status, 0);
  CHECK_EQ(run_helper("overrun", settings + " size>100", {"101"}).status, 0);
  const Outcome outcome = run_helper("overrun", settings + " size<=4K", {"101"});
  CHECK_EQ(outcome.status, -SIGABRT);
  CHECK_EQ(outcome.err, "a block of 100 bytes was overrun\n");
}

SCENARIO(the_first_matching_rule_wins,
         {"POLICY=huge_first & RULES=space=device policy=normal_only; size>=8M size<16M policy=normal_only; "
          "size >= 8 MiB policy=huge_only; size=5000 policy=huge_only"}) {
  need_thp();
  CHECK(is_huge_when_filled(malloc(8 * MiB - 1), 8 * MiB - 1));
  CHECK(!is_huge_when_filled(malloc(8 * MiB), 8 * MiB));
  CHECK(pages_around(malloc(16 * MiB), 16 * MiB).are_all_huge());
  // These have one size class, so a freed block of one kind of page must not come back for the other.
  for (int round = 0; round < 100; ++round) {
    const std::size_t size = round % 2 == 0 ? 5000 : 5001;
    void* const block = malloc(size);
    CHECK_EQ(is_huge_when_filled(block, size), size == 5000);
    free(block);
  }
}

SCENARIO(a_rule_looks_past_the_runtimes_for_its_caller,
         {"POLICY=huge_first & RULES=caller=lookup_plugin.so* policy=normal_only",
          "POLICY=huge_first & RULES=caller=*/test/look?p_* policy=normal_only",
          "POLICY=normal_only & RULES=caller=host_scenarios size>1M policy=huge_first"}) {
  need_thp();
  constexpr std::size_t size = 4 * MiB;
  const std::string text(size, 'x');
  CHECK(is_huge_when_filled(malloc(size), size));
  CHECK(is_huge_when_filled(operator new(size), size));
  CHECK(is_huge_when_filled(strdup(text.c_str()), size));
  CHECK(!is_huge_when_filled(allocate_in_library(malloc, size), size));
  CHECK(!is_huge_when_filled(allocate_in_library(operator new, size), size));
  CHECK(!is_huge_when_filled(from_library<char*(const char*)>("copy_text")(text.c_str()), size));
}

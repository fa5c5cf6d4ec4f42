// Runs a random sequence of allocations and calls on memory, and compares its log with that of a run without the
// preload. The length is the number of steps. `call_scenarios --body log_sequence SEED STEPS` prints a whole log.
#include <algorithm>

#include "test/calls/modes.hpp"
#include "test/calls/seeded.hpp"
#include "test/calls/sequence_steps.hpp"

namespace test {
namespace {

HELPER(log_sequence) { log_a_sequence(std::stoul(arguments().at(0)), std::stoul(arguments().at(1))); }

// Under "bare" this compares two plain runs, which shows that the log depends on neither addresses nor luck.
void compare_with_a_bare_run(const Seeded& run) {
  // The sequence has a watch of its own.
  alarm(0);
  const Words words = {std::to_string(run.seed), std::to_string(run.length)};
  const Outcome bare = run_helper("log_sequence", "bare", words),
                own = run_helper("log_sequence", own_settings(), words);
  if (bare.status != 0) fail_step(("fails without the preload: " + bare.err).c_str());
  if (own.status == 0 && own.err.empty() && own.out == bare.out) return;

  const Words expected = split(bare.out, "\n"), found = split(own.out, "\n");
  const auto [wanted, got] = std::ranges::mismatch(expected, found);
  std::string report = "differs from a run without the preload\n";
  for (auto line = wanted - std::min<std::ptrdiff_t>(wanted - expected.begin(), 12); line != wanted; ++line)
    report += "  " + *line + "\n";
  if (wanted != expected.end()) report += "- " + *wanted + "\n";
  if (got != found.end()) report += "+ " + *got + "\n";
  fail_step((report + own.err + "status " + std::to_string(own.status)).c_str());
}

WATCHED_SCENARIO(random_calls_give_what_glibc_gives, each_mode() + "HOST_POLICY=off & MAPPINGS=auto") {
  compare_with_a_bare_run({"random_calls_give_what_glibc_gives", 1, 400});
}

// Many short sequences, since the first calls of a process meet a library in another state than later ones do.
WATCHED_SCENARIO(random_calls_give_what_glibc_gives_at_length, each_mode()) {
  const unsigned long count = variable("CALLS_SEED", 0) != 0 ? 1 : 6;
  for (unsigned long seed = 2; seed < 2 + count; ++seed)
    compare_with_a_bare_run({"random_calls_give_what_glibc_gives_at_length", seed, seed == 2 ? 3000UL : 600UL});
}

}  // namespace
}  // namespace test

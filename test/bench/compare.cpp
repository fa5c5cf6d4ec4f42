// Usage: compare ROUNDS LABEL=SETTINGS... -- COMMAND...
//
// Runs a command under each of the settings in turn, round after round, and prints medians with their ratio to the
// first. The outputs must agree, unless they are "metric=NUMBER", which gets a column.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "test/harness/process.hpp"

namespace {

struct Contender {
  std::string label, settings;
  std::vector<double> seconds{}, metrics{}, peaks_mib{};
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

bool measure(Contender& contender, const test::Words& command, std::string& expected_output) {
  // A virtual machine may have handed idle pages back to its host, which makes their next touch slow.
  test::run({test::built("test/micro"), "prewarm", "1536"}, "bare");
  const auto start = std::chrono::steady_clock::now();
  const test::Outcome outcome = test::run(command, contender.settings);
  contender.seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  contender.peaks_mib.push_back(static_cast<double>(outcome.peak_kib) / 1024);
  const bool has_metric = outcome.out.starts_with("metric=");
  if (has_metric) contender.metrics.push_back(std::stod(outcome.out.substr(7)));
  if (expected_output.empty()) expected_output = outcome.out;
  if (outcome.status == 0 && (has_metric || outcome.out == expected_output)) return true;
  std::fprintf(stderr, "%s: status %d, output:\n%s%s", contender.label.c_str(), outcome.status, outcome.out.c_str(),
               outcome.err.c_str());
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const test::Words words(argv + 1, argv + argc);
  const auto dashes = std::ranges::find(words, "--");
  if (dashes - words.begin() < 2 || words.end() - dashes < 2)
    return std::fputs("usage: compare ROUNDS LABEL=SETTINGS... -- COMMAND...\n", stderr), 2;
  std::vector<Contender> contenders;
  for (auto word = words.begin() + 1; word != dashes; ++word) {
    contenders.push_back({word->substr(0, word->find('=')), word->substr(word->find('=') + 1)});
  }

  std::string expected_output;
  for (int round = std::max(std::stoi(words[0]), 1); round > 0; --round) {
    for (Contender& contender : contenders) {
      if (!measure(contender, {dashes + 1, words.end()}, expected_output)) return 1;
    }
  }

  std::printf("  %-24s %8s %15s %6s %9s%s\n", "", "seconds", "range", "ratio", "peak MiB",
              contenders[0].metrics.empty() ? "" : "    metric");
  for (const Contender& contender : contenders) {
    const auto [least, most] = std::ranges::minmax(contender.seconds);
    std::printf("  %-24s %8.3f %7.3f-%-7.3f %6.2f %9.1f", contender.label.c_str(), median(contender.seconds), least,
                most, median(contender.seconds) / median(contenders[0].seconds), median(contender.peaks_mib));
    if (!contender.metrics.empty()) std::printf(" %9.1f", median(contender.metrics));
    std::puts("");
  }
}

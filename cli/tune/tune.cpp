#include "cli/tune/tune.hpp"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <set>

#include "cli/failure.hpp"
#include "cli/preflight.hpp"
#include "cli/progress.hpp"
#include "cli/run_folder.hpp"
#include "cli/statistics_files.hpp"
#include "cli/table.hpp"
#include "cli/timed_run.hpp"
#include "cli/tune/verdict.hpp"

namespace hf::cli {
namespace {

constexpr int interrupted_status = 130;

std::string seconds_text(double seconds) {
  return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 3 : seconds < 100 ? 2 : 0);
}

std::string label_of(const Variables& options) {
  std::string label;
  for (const auto& [name, value] : options)
    label += fmt::format("{}{}={}", label.empty() ? "" : " ", after(name, option_prefix.size()), value);
  return label.empty() ? "no preload" : label;
}

// From what the program did in one run with statistics.
std::vector<Contender> contenders_for(const JobStatistics& job) {
  const auto &host = job.counts()[Space::host], &device = job.counts()[Space::device];
  const bool has_large_blocks = host[Counter::huge_requests] != 0;
  const Variables::value_type automatic("HUGEFIRST_POLICY", "auto");
  std::vector<Contender> contenders = {{}, {{automatic}}};
  if (host[Counter::mapped_peak_bytes] >= 8 * MiB) contenders.push_back({{automatic, {"HUGEFIRST_MAPPINGS", "off"}}});
  if (has_large_blocks) contenders.push_back({{{"HUGEFIRST_POLICY", "huge_first"}}});
  if (host[Counter::allocations] > 100'000 && host[Counter::peak_bytes] > 64 * MiB) {
    contenders.push_back({{{"HUGEFIRST_POLICY", "huge_first"}, {"HUGEFIRST_THRESHOLD", "0"}}});
  }
  if (device[Counter::allocations] > device[Counter::cache_hits] + 16)
    contenders.push_back({{automatic, {"HUGEFIRST_DEVICE_CACHE", "20%"}}});
  if (device[Counter::allocations] != 0 && has_large_blocks)
    contenders.push_back({{automatic, {"HUGEFIRST_SETTLE", "pin"}}});
  return contenders;
}

class Tuner {
 public:
  explicit Tuner(const TuneArguments& arguments) : arguments_(arguments) {}

  void measure() {
    Progress progress("Measuring", static_cast<std::uint64_t>(arguments_.budget.count()));
    tick_ = [&] {
      const auto passed = std::chrono::duration_cast<std::chrono::milliseconds>(Deadline::clock::now() - start_);
      const auto by_rounds = static_cast<std::uint64_t>(arguments_.budget.count()) * runs_ /
                             (2 + arguments_.max_rounds * std::max<std::size_t>(contenders_.size(), 3));
      progress.set_label(contenders_.empty() ? "First runs" : fmt::format("Round {:<4}", rounds_ + 1));
      progress.reach(std::max(static_cast<std::uint64_t>(passed.count()), by_rounds));
    };
    run_plainly_at_first();
    choose_contenders();
    for (auto round_length = Deadline::duration(); rounds_ < arguments_.max_rounds && !has_stopped_;) {
      const Deadline round_start = Deadline::clock::now();
      if (round_start + round_length > deadline()) break;
      run_a_round();
      round_length = Deadline::clock::now() - round_start;
    }
  }

  int conclude() {
    if (rounds_ != 0) print_table();
    if (rounds_ < min_rounds && was_interrupted_)
      throw Failure(interrupted_status, "interrupted before {} rounds had ended", min_rounds);
    if (rounds_ < min_rounds) {
      const std::chrono::duration<double> spent = Deadline::clock::now() - start_;
      const std::size_t runs_needed = 2 + (min_rounds + 1) * std::max<std::size_t>(contenders_.size(), 3);
      const double needed = std::max(reference_.seconds * static_cast<double>(runs_needed), 1.5 * spent.count());
      throw Failure(1,
                    "the time ran out after {} of the {} rounds that it takes to tell a difference from noise; try "
                    "--time {:.0f}s, or a smaller input",
                    rounds_, min_rounds, std::ceil(needed));
    }
    if (reference_.wait_status != 0)
      fmt::print("The program ends with {} even without the preload.\n", ending_text(reference_.wait_status));
    const auto best = recommend(contenders_, arguments_.extra_memory);
    if (!best) {
      fmt::print("\nNo setting is better than no preload by more than the noise{}, so none is recommended.\n",
                 is_any_ruled_out_ ? " and within the limits" : "");
      return 0;
    }
    const Contender &winner = contenders_[*best], &plain = contenders_[0];
    fmt::print("\n{} takes {:.2f} of the time, with {:.2f} of the memory. To use it:\n\n", label_of(winner.options),
               median(winner.seconds) / median(plain.seconds), median(winner.peak_bytes) / median(plain.peak_bytes));
    for (const auto& [name, value] : with_preload(winner.options)) {
      // Whatever search path the user's shell has then is kept.
      const std::string word = name == "LD_LIBRARY_PATH" ? shell_word(first(value, value.find(':'))) +
                                                               R"("${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")"
                                                         : shell_word(value);
      fmt::print("export {}={}\n", name, word);
    }
    return 0;
  }

 private:
  Deadline deadline() const { return start_ + arguments_.budget; }

  static Variables with_preload(const Variables& options) {
    Variables all = options.empty() ? options : preload_variables();
    all.insert(all.end(), options.begin(), options.end());
    return all;
  }

  TimedRun run(const Variables& options) {
    TimedRun result = run_timed(arguments_.command, with_preload(options), deadline(), tick_);
    ++runs_;
    has_stopped_ = result.end != TimedRun::End::by_itself;
    was_interrupted_ = result.end == TimedRun::End::by_interrupt;
    return result;
  }

  // This run also warms the file cache, so its time does not count.
  void run_plainly_at_first() {
    reference_ = run({});
    const std::string name = printable(base_name(arguments_.command[0]));
    if (was_interrupted_) throw Failure(interrupted_status, "interrupted during the first run of {}", name);
    if (has_stopped_)
      throw Failure(
          1,
          "{} was stopped when the time ran out, before its first run had ended; give more --time, or a smaller input",
          name);
    if (reference_.wait_status == 0) return;
    for (std::string_view lines = reference_.last_errors; !lines.empty();)
      fmt::print(stderr, "  {}\n", printable(take_until(lines, "\n")));
    const bool is_broken = WIFSIGNALED(reference_.wait_status) || WEXITSTATUS(reference_.wait_status) >= 126;
    if (is_broken)
      throw Failure(1, "{} ends with {} even without the preload", name, ending_text(reference_.wait_status));
    say("{} ends with {} even without the preload; going on, in case it is meant to", name,
        ending_text(reference_.wait_status));
  }

  void choose_contenders() {
    const auto folder = RunFolder::make_private();
    JobStatistics job;
    if (folder) {
      run({{"HUGEFIRST_RUN_FOLDER", folder->path()}, {"HUGEFIRST_MAPPINGS", "auto"}});
      job.add_finished_files(folder->path());
      std::filesystem::remove_all(folder->path());
    }
    contenders_ = contenders_for(job);
    processes_ = job.processes();
  }

  // Each round begins with another contender. One that is cut short does not count.
  void run_a_round() {
    std::vector<TimedRun> results(contenders_.size());
    for (std::size_t turn = 0; turn < contenders_.size(); ++turn) {
      const std::size_t i = (turn + rounds_) % contenders_.size();
      results[i] = run(contenders_[i].options);
      if (has_stopped_) return;
    }
    ++rounds_;
    output_varies_ = output_varies_ || results[0].output_hash != reference_.output_hash;
    if (results[0].wait_status != reference_.wait_status) {
      throw Failure(
          1,
          "without the preload the program ended once with {} and once with {}; it has to do the same work each time",
          ending_text(reference_.wait_status), ending_text(results[0].wait_status));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      contenders_[i].seconds.push_back(results[i].seconds);
      contenders_[i].peak_bytes.push_back(static_cast<double>(results[i].peak_bytes));
      if (results[i].wait_status != reference_.wait_status)
        contenders_[i].fault = "ended with " + ending_text(results[i].wait_status);
      if (results[i].output_hash != reference_.output_hash) with_other_output_.insert(i);
    }
  }

  std::string verdict_on(const Contender& contender) {
    constexpr std::array words = {"", "over the memory cap", "slower", "within the noise", "smaller", "faster"};
    const Standing standing = standing_of(contender, contenders_[0], arguments_.extra_memory);
    is_any_ruled_out_ = is_any_ruled_out_ || standing <= Standing::over_memory_cap;
    const bool looks_different = std::abs(std::log(median(contender.seconds) / median(contenders_[0].seconds))) > 0.15;
    if (standing == Standing::level && (looks_different || rounds_ < min_rounds)) return "too few rounds to tell";
    return contender.fault + words[static_cast<std::size_t>(standing)];
  }

  void print_table() {
    std::vector<Row> rows = {{"setting", "verdict", "time", "spread", "ratio", "peak memory", "spread"}};
    for (std::size_t i = 0; i < contenders_.size(); ++i) {
      Contender& each = contenders_[i];
      if (each.fault.empty() && !output_varies_ && with_other_output_.contains(i)) each.fault = "the output differs";
      rows.push_back({label_of(each.options), i == 0 ? "" : verdict_on(each), seconds_text(median(each.seconds)),
                      fmt::format("{:.0f}%", 100 * spread(each.seconds)),
                      fmt::format("{:.2f}", median(each.seconds) / median(contenders_[0].seconds)),
                      bytes_text(static_cast<std::uint64_t>(median(each.peak_bytes))),
                      fmt::format("{:.0f}%", 100 * spread(each.peak_bytes))});
    }
    const bool do_all_agree =
        std::ranges::all_of(contenders_, [](const Contender& each) { return each.fault.empty(); });
    fmt::print("{}: medians of {} interleaved {}\n{}", printable(base_name(arguments_.command[0])), rounds_,
               rounds_ == 1 ? "round" : "rounds", table_text(rows, 2));
    if (processes_ > 1) fmt::print("The memory is that of the largest of its {} processes.\n", grouped(processes_));
    if (output_varies_) std::puts("The output varies even without the preload, so only the exit status was compared.");
    if (!output_varies_ && do_all_agree) std::puts("Exit status and output agree.");
    std::fflush(stdout);
  }

  const TuneArguments& arguments_;
  const Deadline start_ = Deadline::clock::now();
  std::function<void()> tick_;
  TimedRun reference_;
  std::vector<Contender> contenders_;
  std::set<std::size_t> with_other_output_;
  std::size_t runs_ = 0, rounds_ = 0, processes_ = 0;
  bool has_stopped_ = false, was_interrupted_ = false, output_varies_ = false, is_any_ruled_out_ = false;
};

}  // namespace

int tune(const TuneArguments& arguments) {
  if (const auto obstacle = preload_obstacle(find_program(arguments.command[0])))
    throw Failure(1, "{}, so the preload cannot apply", *obstacle);
  remove_own_variables();
  preload_variables();
  if (struct stat input{}; fstat(STDIN_FILENO, &input) == 0 && S_ISFIFO(input.st_mode)) {
    say("a pipe cannot be read again, so the program gets no input; to give it some, redirect a file with <");
  }
  Tuner tuner(arguments);
  tuner.measure();
  return tuner.conclude();
}

}  // namespace hf::cli

#include "cli/tune/tune.hpp"

#include <gnu/libc-version.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <set>

#include "cli/common/failure.hpp"
#include "cli/common/progress.hpp"
#include "cli/common/table.hpp"
#include "cli/launch/preflight.hpp"
#include "cli/launch/settings.hpp"
#include "cli/launch/timed_run.hpp"
#include "cli/run/folder.hpp"
#include "cli/run/results.hpp"
#include "cli/statistics/files.hpp"
#include "cli/tune/faults.hpp"
#include "cli/tune/verdict.hpp"

namespace hf::cli {
namespace {

constexpr int interrupted_status = 130;

std::string seconds_text(double seconds) {
  return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 3 : seconds < 100 ? 2 : 0);
}

std::string duration_text(double seconds) {
  return seconds < 120 ? fmt::format("{:.0f}s", std::ceil(seconds)) : fmt::format("{:.0f}m", std::ceil(seconds / 60));
}

std::string label_of(const Contender& contender) {
  if (contender.is_glibcs) return "glibc.malloc.hugetlb=1";
  std::string label;
  for (const auto& [name, value] : contender.options)
    label += fmt::format("{}{}={}", label.empty() ? "" : " ", after(name, option_prefix.size()), value);
  return label.empty() ? "no preload" : label;
}

Contender glibcs_own() {
  const std::string others = variable("GLIBC_TUNABLES");
  return {.options = {{"GLIBC_TUNABLES", others + (others.empty() ? "" : ":") + "glibc.malloc.hugetlb=1"}},
          .is_glibcs = true};
}

// From what the program did in one run with statistics.
std::vector<Contender> contenders_for(const JobStatistics& job) {
  const auto &host = job.counts()[Space::host], &device = job.counts()[Space::device];
  const bool has_large_blocks = host[Counter::peak_bytes] >= 8 * MiB;
  const Variables::value_type automatic("HUGEFIRST_POLICY", "auto");
  std::vector<Contender> contenders = {{}, {{automatic}}};
  if (std::max(host[Counter::mapped_peak_bytes], host[Counter::shared_bytes]) >= 8 * MiB)
    contenders.push_back({{automatic, {"HUGEFIRST_MAPPINGS", "off"}}});
  if (has_large_blocks) contenders.push_back({{{"HUGEFIRST_POLICY", "huge_first"}}});
  if (host[Counter::allocations] > 100'000 && host[Counter::peak_bytes] > 64 * MiB) {
    contenders.push_back({{{"HUGEFIRST_POLICY", "huge_first"}, {"HUGEFIRST_THRESHOLD", "0"}}});
  }
  if (device[Counter::allocations] > device[Counter::cache_hits] + 16)
    contenders.push_back({{automatic, {"HUGEFIRST_DEVICE_CACHE", "20%"}}});
  if (device[Counter::allocations] != 0 && has_large_blocks)
    contenders.push_back({{automatic, {"HUGEFIRST_SETTLE", "pin"}}});
  if (strverscmp(gnu_get_libc_version(), "2.35") >= 0) contenders.push_back(glibcs_own());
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
    progress.clear();
    const double fault_seconds = seconds_per_fault();
    has_few_faults_ = fault_percentage(reference_, fault_seconds) < hopeless_percentage;
    fmt::print("{}\n", faults_text(reference_, fault_seconds));
    std::fflush(stdout);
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
      throw Failure(
          1,
          "not known yet: the time ran out after {0} of the {1} rounds that it takes to tell a difference from "
          "noise. It needs about {2}; try --time {2}, or a smaller input",
          rounds_, min_rounds, duration_text(needed));
    }
    if (reference_.wait_status != 0)
      fmt::print("The program ends with {} even without the preload.\n", ending_text(reference_.wait_status));
    const auto best = recommend(contenders_, arguments_.extra_memory);
    if (const std::size_t rounds = rounds_needed(); !best && rounds > rounds_) {
      const std::chrono::duration<double> spent = Deadline::clock::now() - start_;
      const std::string time =
          duration_text(1.1 * spent.count() * static_cast<double>(rounds) / static_cast<double>(rounds_));
      fmt::print(
          "\nNot known yet: the noise could hide a gain of 5%, so none is recommended so far.\n"
          "It needs about {0} rounds, or {1}: add --rounds {0} --time {1}\n",
          rounds, time);
      return 0;
    }
    if (!best && has_few_faults_) {
      std::puts("\nNo setting was clearly faster, as was to be expected with so few faults, so none is recommended.");
      return 0;
    }
    if (!best) {
      fmt::print("\nNo setting gains 5% over no preload{}, so none is recommended.\n",
                 is_any_ruled_out_ ? " within the limits" : "");
      return 0;
    }
    const Contender &winner = contenders_[*best], &plain = contenders_[0];
    fmt::print("\n{} takes {:.2f} of the time, with {:.2f} of the memory. {}:\n\n", label_of(winner),
               median(winner.seconds) / median(plain.seconds), median(winner.peak_bytes) / median(plain.peak_bytes),
               winner.is_glibcs ? "That is glibc's own, and needs no hugefirst" : "To use it");
    for (const auto& [name, value] : environment_of(winner)) {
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

  Variables environment_of(const Contender& contender) const {
    const bool is_ours = !contender.options.empty() && !contender.is_glibcs;
    Variables all = is_ours ? preload_variables() : without_library();
    // Or a section that turns us off for the program would leave nothing to measure.
    if (is_ours && has_site_settings_) all.emplace_back("HUGEFIRST_ENABLED", "1");
    all.insert(all.end(), contender.options.begin(), contender.options.end());
    return all;
  }

  // With few faults there is no reason to expect a gain, and so none to ask for more rounds.
  bool is_undecided(const Contender& contender) const {
    if (has_few_faults_) return false;
    return standing_of(contender, contenders_[0], arguments_.extra_memory) == Standing::level &&
           rounds_to_tell(contender.seconds, contenders_[0].seconds) > rounds_;
  }

  std::size_t rounds_needed() const {
    std::size_t rounds = rounds_;
    for (const Contender& each : std::span(contenders_).subspan(1)) {
      if (is_undecided(each)) rounds = std::max(rounds, rounds_to_tell(each.seconds, contenders_[0].seconds));
    }
    return rounds;
  }

  TimedRun run(const Contender& contender) {
    Variables variables = environment_of(contender);
    // A site's defaults would leave files from every run.
    variables.insert(variables.end(), {{"HUGEFIRST_STATS", "0"}, {"HUGEFIRST_TRACE", "0"}});
    TimedRun result = run_timed(arguments_.command, variables, deadline(), tick_);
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
      run({{{"HUGEFIRST_RUN_FOLDER", folder->path()}, {"HUGEFIRST_POLICY", "auto"}}});
      for (const Result& result : read_results(folder->path())) job.add_record(result.statistics);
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
      results[i] = run(contenders_[i]);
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
      contenders_[i].system_seconds.push_back(results[i].system_seconds);
      contenders_[i].faults.push_back(results[i].faults);
      if (results[i].wait_status != reference_.wait_status)
        contenders_[i].fault = "ended with " + ending_text(results[i].wait_status);
      if (results[i].output_hash != reference_.output_hash) with_other_output_.insert(i);
    }
  }

  std::string verdict_on(const Contender& contender) {
    constexpr std::array words = {"", "over the memory cap", "slower", "no faster", "smaller", "faster"};
    const Standing standing = standing_of(contender, contenders_[0], arguments_.extra_memory);
    is_any_ruled_out_ = is_any_ruled_out_ || standing <= Standing::over_memory_cap;
    if (is_undecided(contender)) return "not known yet";
    return contender.fault + words[static_cast<std::size_t>(standing)];
  }

  void print_table() {
    std::vector<Row> rows = {
        {"setting", "verdict", "time", "spread", "ratio", "peak memory", "spread", "page faults", "system time"}};
    for (std::size_t i = 0; i < contenders_.size(); ++i) {
      Contender& each = contenders_[i];
      if (each.fault.empty() && !output_varies_ && with_other_output_.contains(i)) each.fault = "the output differs";
      rows.push_back({label_of(each), i == 0 ? "" : verdict_on(each), seconds_text(median(each.seconds)),
                      fmt::format("{:.0f}%", 100 * spread(each.seconds)),
                      fmt::format("{:.2f}", median(each.seconds) / median(contenders_[0].seconds)),
                      bytes_text(static_cast<std::uint64_t>(median(each.peak_bytes))),
                      fmt::format("{:.0f}%", 100 * spread(each.peak_bytes)),
                      grouped(static_cast<std::uint64_t>(median(each.faults))),
                      seconds_text(median(each.system_seconds))});
    }
    const bool do_all_agree =
        std::ranges::all_of(contenders_, [](const Contender& each) { return each.fault.empty(); });
    fmt::print("{}: medians of {} interleaved {}\n{}", printable(base_name(arguments_.command[0])), rounds_,
               rounds_ == 1 ? "round" : "rounds", table_text(rows, 2));
    if (processes_ > 1)
      fmt::print("The memory is that of its {} processes together, with each page counted once.\n",
                 grouped(processes_));
    if (output_varies_) std::puts("The output varies even without the preload, so only the exit status was compared.");
    if (!output_varies_ && do_all_agree) std::puts("Exit status and output agree.");
    std::fflush(stdout);
  }

  const TuneArguments& arguments_;
  const bool has_site_settings_ = !ProgramSettings().paths.empty();
  const Deadline start_ = Deadline::clock::now();
  std::function<void()> tick_;
  TimedRun reference_;
  std::vector<Contender> contenders_;
  std::set<std::size_t> with_other_output_;
  std::size_t runs_ = 0, rounds_ = 0, processes_ = 0;
  bool has_stopped_ = false, was_interrupted_ = false, output_varies_ = false, is_any_ruled_out_ = false;
  bool has_few_faults_ = false;
};

}  // namespace

int tune(const TuneArguments& arguments) {
  // An MPI program can start only once in each rank.
  if (const auto place = place_in_job(environ);
      place && (place->ranks > 1 || !variable("OMPI_COMM_WORLD_RANK").empty())) {
    if (place->rank != 0) return 0;
    const bool is_srun = variable("OMPI_COMM_WORLD_RANK").empty() && !variable("SLURM_STEP_ID").empty();
    throw Failure(
        usage_status,
        "tune goes before the launcher, since it starts the whole job many times: hugefirst tune -- {} -n {} {} ...",
        is_srun ? "srun" : "mpirun", std::max<std::uint64_t>(place->ranks, 1),
        printable(shell_word(arguments.command[0])));
  }
  const std::filesystem::path program = find_program(arguments.command[0]);
  if (const auto obstacle = preload_obstacle(program)) throw Failure(1, "{}, so the preload cannot apply", *obstacle);
  remove_own_variables();
  preload_variables();
  if (system_wide_preload()) {
    say("{} loads hugefirst into every program, so \"no preload\" here is the library turned off with "
        "HUGEFIRST_ENABLED=0",
        system_preload_list);
  }
  if (struct stat input{}; fstat(STDIN_FILENO, &input) == 0 && S_ISFIFO(input.st_mode)) {
    say("a pipe cannot be read again, so the program gets no input; to give it some, redirect a file with <");
  }
  Tuner tuner(arguments);
  tuner.measure();
  return tuner.conclude();
}

}  // namespace hf::cli

#include "cli/run/run.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>

#include "cli/common/endings.hpp"
#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "cli/launch/preflight.hpp"
#include "cli/launch/preload.hpp"
#include "cli/launch/settings.hpp"
#include "cli/report/names_command.hpp"
#include "cli/run/folder.hpp"
#include "cli/run/records.hpp"
#include "cli/run/results.hpp"
#include "cli/run/traces.hpp"
#include "cli/statistics/files.hpp"
#include "cli/trace/job.hpp"
#include "core/rule.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

void set_variable(std::string_view name, const std::string& value) {
  setenv(std::string(name).c_str(), value.c_str(), 1);
}

void apply_flags(const RunArguments& arguments) {
  for (const auto& [option, value] : arguments.options) {
    Config scratch;
    Complaint complaint;
    if (!apply_option(*option, value, scratch, complaint)) {
      throw Failure(usage_status, "{} {}: {}", flag_for(*option), printable(value), complaint.view());
    }
    set_variable(fmt::format("{}{}", option_prefix, option->name), value);
  }
}

// In STATS and TRACE a % starts a field.
fs::path as_pattern(std::string_view folder) {
  std::string pattern;
  for (const char letter : folder) pattern.append(letter == '%' ? 2 : 1, letter);
  return pattern;
}

// The program's children may be in another folder when they read these.
void anchor_paths(const ProgramSettings& settings, const std::string& here) {
  if (here.empty()) return;
  const Config& config = settings.config();
  std::error_code error;
  std::string plugins;
  std::string_view list = config.plugins;
  for (std::string_view entry; !(entry = take_entry(list)).empty();) {
    std::string_view arguments = entry;
    const std::string_view name = take_word(arguments).value_or("");
    const bool is_here = name.find_first_of("/.") != std::string_view::npos && !name.starts_with('/') &&
                         (here + std::string(name)).find('\'') == std::string::npos && fs::exists(name, error);
    plugins += is_here ? fmt::format("'{}/{}' {};", here, name, arguments) : fmt::format("{};", entry);
  }
  Text<8> home;
  // A variable would win over the sections of other programs.
  if (!plugins.empty() && settings.is_variable("HOOKS")) set_variable("HUGEFIRST_HOOKS", plugins);
  for (const auto& [name, path] :
       {std::pair("STATS", config.statistics_path), {"TRACE", config.trace_folder}, {"CONFIG", config.settings_path}}) {
    if (!path.empty() && take_home(path, "/", home) == path && settings.is_variable(name))
      set_variable(fmt::format("{}{}", option_prefix, name),
                   (name == std::string_view("CONFIG") ? fs::path(here) : as_pattern(here)) / path);
  }
}

// A program that is ready to be started.
class Launch {
 public:
  explicit Launch(const RunArguments& arguments)
      : command_(arguments.command),
        program_((apply_flags(arguments), find_program(command_[0]))),
        settings_(program_) {
    if (!settings_.bad_variables.empty()) throw Failure(usage_status, "{}", settings_.bad_variables[0].complaint);
    const Variables preload = preload_variables();
    refuse_unwritable("STATS", config().statistics_path);
    refuse_unwritable("TRACE", config().trace_folder);
    anchor_paths(settings_, here_);
    set_variables(preload);
    if (!config().plugins.empty() && settings_.is_variable("HOOKS")) set_variable("HUGEFIRST_NEEDS_PLUGINS", "1");
    mark_ = mark_run();
    if (identity_.rank == 0 || identity_.ranks < 2) say_obstacles();
    follow_debugger();
  }

  const Config& config() const { return settings_.config(); }
  const Identity& identity() const { return identity_; }
  const std::string& mark() const { return mark_; }
  std::string program_name() const { return std::string(base_name(command_[0])); }
  fs::path trace_folder() const { return common_trace_folder(config().trace_folder, identity_); }
  std::vector<fs::path> traces() const { return marked_traces(trace_folder()); }

  // "rank 3 on node7: ", under a launcher.
  std::string rank_text() const {
    return place_ ? fmt::format("rank {} on {}: ", identity_.rank, printable(host_)) : "";
  }

 private:
  void refuse_unwritable(std::string_view option, std::string_view pattern) const {
    const auto obstacle = pattern.empty() ? std::nullopt : output_obstacle(pattern, option == "TRACE", identity_);
    // A site's default stops no program.
    if (obstacle && settings_.is_variable(option)) throw Failure(1, "cannot write to {}", *obstacle);
    if (obstacle) say("{}: cannot write to {}", printable(settings_.source_of(option)), *obstacle);
  }

  void say_obstacles() const {
    if (const auto obstacle = preload_obstacle(program_))
      say("{}, so the preload cannot apply; it runs without hugefirst", *obstacle);
    if (const auto obstacle = huge_only_obstacle(config()))
      say("huge_only has no source of huge pages, so its host allocations will fail: {}", *obstacle);
    if (!config().is_enabled)
      say("{} turns hugefirst off for {}", printable(settings_.source_of("ENABLED")),
          printable(base_name(command_[0])));
  }

  // It follows an exec, but not a child.
  void follow_debugger() const {
    const auto debugger = debugger_name();
    if (!debugger) return;
    say("under {}, this process becomes the program, with no summary. Breakpoints that were set before need `set "
        "breakpoint pending on`; or run: gdb -ex 'set exec-wrapper hugefirst run -q --' --args {}",
        printable(*debugger), printable(shell_word(command_[0])));
    become(command_);
  }

  static std::string working_folder() {
    std::error_code ignored;
    return fs::current_path(ignored);
  }

  const Command& command_;
  const fs::path program_;
  const ProgramSettings settings_;
  const std::string host_ = host_name(), home_ = variable("HOME"), here_ = working_folder();
  const std::optional<PlaceInJob> place_ = place_in_job(environ);
  const Identity identity_{0,     host_, place_ ? place_->rank : 0, place_ ? place_->ranks : 0, batch_job(environ),
                           home_, here_};
  std::string mark_;
};

void explain_losses(const Launch& launch, const Ended& child, std::vector<Records::Loss> losses,
                    const NodeRecord* node) {
  constexpr std::size_t max_losses_named = 8;
  const int status = child.wait_status;
  const auto is_child = [&](const Records::Loss& loss) { return std::cmp_equal(loss.pid, child.pid); };
  const bool is_killed = WIFSIGNALED(status) && WTERMSIG(status) != SIGPIPE;
  if (is_killed && std::ranges::none_of(losses, is_child))
    losses.push_back({static_cast<std::uint64_t>(child.pid), launch.program_name(), child.peak_bytes, status, false});
  std::erase_if(losses, [&](const Records::Loss& loss) {
    return is_child(loss)     ? !is_killed
           : loss.wait_status ? !is_sudden_death(*loss.wait_status)
                              : status == 0 && !loss.is_out_of_memory;
  });
  // The largest are last.
  for (const Records::Loss& loss : std::span(losses).last(std::min(losses.size(), max_losses_named))) {
    say("{}{}{} {}{}, with a resident peak of {}", launch.rank_text(), printable(loss.program),
        is_child(loss) ? "" : fmt::format(" (pid {})", loss.pid),
        loss.wait_status ? "was ended by " + ending_text(*loss.wait_status) : "did not exit",
        loss.is_out_of_memory ? " as the kernel ran out of memory" : "", bytes_text(loss.peak_bytes));
  }
  if (std::ranges::none_of(losses, &Records::Loss::is_out_of_memory)) return;
  if (node != nullptr && node->peak.bytes != 0)
    say("the job held {}, and {}", bytes_text(node->peak.bytes),
        limit_text(node_memory_to_json(node_memory_in(*node))));
  say("to see which lines held it, run {}", launch.config().trace_folder.empty()
                                                ? "the same with hugefirst trace"
                                                : "hugefirst report on " + printable(launch.trace_folder().string()));
}

void print_summary(const Launch& launch, std::span<const Result> results) {
  JobStatistics job;
  for (const Result& result : results) job.add_record(result.statistics);
  job.set_program(launch.program_name());
  std::fputs(job.summary().c_str(), stderr);
}

// The kernel's figure starts from this process's own.
std::uint64_t highest_peak(const Ended& child, std::span<const Result> results) {
  std::uint64_t bytes = child.peak_bytes >= 16 * MiB ? child.peak_bytes : 0;
  for (const Result& result : results) bytes = std::max(bytes, result.statistics.value("resident_peak_bytes", 0UL));
  return bytes;
}

// Each rank lists its own, for the last one to report on.
constexpr const char* trace_list_name = "traces";

void list_traces(const RunFolder& folder, const std::vector<fs::path>& traces) {
  std::ofstream list(folder.of_this_rank() / trace_list_name);
  for (const fs::path& trace : traces) list << trace.string() << '\0';
}

std::vector<fs::path> listed_traces(const RunFolder& folder) {
  std::vector<fs::path> traces;
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    const std::string list = entry.path().filename() == trace_list_name ? read_text(entry.path()) : "";
    for (std::string_view rest = list; !rest.empty();) traces.emplace_back(take_until(rest, {"\0", 1}));
  }
  return traces;
}

void remove(const RunFolder& folder) {
  std::error_code ignored;
  fs::remove_all(folder.path(), ignored);
}

}  // namespace

std::string flag_for(const Option& option) {
  std::string flag = "--";
  for (const char letter : option.name) flag += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  return flag;
}

void run(const RunArguments& arguments) {
  const Launch launch(arguments);
  const Config& config = launch.config();
  std::optional<RunFolder> folder = arguments.is_quiet ? std::nullopt : RunFolder::join();
  if (!folder) become(arguments.command);
  set_variable("HUGEFIRST_RUN_FOLDER", folder->of_this_rank());
  if (config.prints_summary) set_variable("HUGEFIRST_STATS", "0");

  NodeWatch node(*folder, launch.mark(), launch.trace_folder(), launch.program_name());
  Records records(folder->of_this_rank(), launch.identity(), node);
  const Ended child = run_and_wait(arguments.command, [&](pid_t program) {
    const auto pause = node.look(program);
    records.look();
    return pause;
  });
  const int status = child.wait_status;
  try {
    node.look_at_end();
    const std::vector<Records::Loss> losses = records.conclude(child);
    std::vector<Result> results = read_results(folder->of_this_rank());
    node.finish(highest_peak(child, results), std::ranges::any_of(losses, &Records::Loss::is_out_of_memory));
    explain_losses(launch, child, losses, node.record());
    if (!config.statistics_path.empty()) sum_into_shared_file(results);
    note_sudden_end(child, launch.traces());
    if (folder->leave(status == 0)) {
      if (folder->is_shared()) results = read_results(folder->path());
      const auto record = NodeWatch::last_record(*folder);
      remove(*folder);
      if (record) add_node_memory(results, *record);
      if (!results.empty()) print_summary(launch, results);
      if (results.empty() && WIFEXITED(status) && config.is_enabled && config.plugins.empty())
        say("no statistics: the library was not loaded");
    }
  } catch (const std::exception& error) {
    say("{}", printable(error.what()));
  }
  end_like(status);
}

void observe(const TraceArguments& arguments) {
  // An absolute path is never one of the words that switch the option on and off.
  RunArguments run{{}, true, arguments.command};
  for (const Option& option : options()) {
    if (option.name.ends_with("POLICY") || option.name == "MAPPINGS") run.options[&option] = "off";
    if (option.name == "TRACE")
      run.options[&option] = arguments.folder.starts_with("~/") || arguments.folder.starts_with('/')
                                 ? fs::path(arguments.folder)
                                 : as_pattern(fs::current_path().string()) / arguments.folder;
    if (option.name == "TRACE_SAMPLE" && !arguments.sample.empty()) run.options[&option] = arguments.sample;
    if (option.name == "TRACE_LIMIT" && !arguments.limit.empty()) run.options[&option] = arguments.limit;
    if (option.name == "HOOKS" && !arguments.hooks.empty()) run.options[&option] = arguments.hooks;
  }
  const Launch launch(run);
  std::optional<RunFolder> folder = RunFolder::join();
  if (!folder) become(arguments.command);
  NodeWatch node(*folder, launch.mark(), launch.trace_folder(), launch.program_name());
  const Ended child = run_and_wait(arguments.command, [&](pid_t program) { return node.look(program); });
  try {
    node.look_at_end();
    node.finish(highest_peak(child, {}),
                is_near_a_kill(node.kills(), os::microseconds_since_1970()) && child.wait_status != 0);
    if (WIFSIGNALED(child.wait_status))
      say("{}{} was ended by {}", launch.rank_text(), printable(launch.program_name()), ending_text(child.wait_status));
    std::vector<fs::path> traces = launch.traces();
    note_sudden_end(child, traces);
    list_traces(*folder, traces);
    if (!folder->leave(child.wait_status == 0)) end_like(child.wait_status);
    traces = listed_traces(*folder);
    const auto record = NodeWatch::last_record(*folder);
    remove(*folder);
    // Ctrl-C may now end the report.
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    if (traces.empty()) throw Failure(1, "no trace was written");
    conclude_traces({traces, record, {}, launch.config().trace_limit_bytes});
    say("for more, run hugefirst report --full on {}", printable(arguments.folder));
  } catch (const std::runtime_error& error) {
    say("{}", printable(error.what()));
  }
  end_like(child.wait_status);
}

}  // namespace hf::cli

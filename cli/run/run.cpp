#include "cli/run/run.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "cli/failure.hpp"
#include "cli/host_name.hpp"
#include "cli/preflight.hpp"
#include "cli/preload.hpp"
#include "cli/report/commands.hpp"
#include "cli/run/drafts.hpp"
#include "cli/run/folder.hpp"
#include "cli/run/nodes.hpp"
#include "cli/run/traces.hpp"
#include "cli/settings.hpp"
#include "cli/statistics_files.hpp"
#include "cli/timed_run.hpp"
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

// The program's children may be in another folder when they read these.
void anchor_paths(const ProgramSettings& settings, const std::string& here) {
  if (here.empty() || here.find_first_of("'%") != std::string::npos) return;
  const Config& config = settings.config();
  std::error_code error;
  std::string plugins;
  std::string_view list = config.plugins;
  for (std::string_view entry; !(entry = take_entry(list)).empty();) {
    std::string_view arguments = entry;
    const std::string_view name = take_word(arguments).value_or("");
    const bool is_here = name.find_first_of("/.") != std::string_view::npos && !name.starts_with('/') &&
                         name.find('\'') == std::string_view::npos && fs::exists(name, error);
    plugins += is_here ? fmt::format("'{}/{}' {};", here, name, arguments) : fmt::format("{};", entry);
  }
  Text<8> home;
  // A variable would win over the sections of other programs.
  if (!plugins.empty() && settings.is_variable("HOOKS")) set_variable("HUGEFIRST_HOOKS", plugins);
  for (const auto& [name, path] :
       {std::pair("STATS", config.statistics_path), {"TRACE", config.trace_folder}, {"CONFIG", config.settings_path}}) {
    if (!path.empty() && take_home(path, "/", home) == path && settings.is_variable(name))
      set_variable(fmt::format("{}{}", option_prefix, name), fs::path(here) / path);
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
    if (!config().trace_folder.empty()) mark_traces();
    if (identity_.rank == 0 || identity_.ranks < 2) say_obstacles();
    follow_debugger();
  }

  const Config& config() const { return settings_.config(); }
  const Identity& identity() const { return identity_; }
  std::vector<fs::path> traces() const { return marked_traces(config().trace_folder, identity_); }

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
};

void explain_losses(const Launch& launch, const Command& command, const Ended& child,
                    std::vector<Drafts::Loss> losses) {
  const int status = child.wait_status;
  const auto is_child = [&](const Drafts::Loss& loss) { return std::cmp_equal(loss.pid, child.pid); };
  const bool is_killed = WIFSIGNALED(status) && WTERMSIG(status) != SIGPIPE;
  if (is_killed && std::ranges::none_of(losses, is_child))
    losses.push_back(
        {static_cast<std::uint64_t>(child.pid), std::string(base_name(command[0])), child.peak_bytes, false});
  for (const Drafts::Loss& loss : losses) {
    if (is_child(loss) ? !is_killed : status == 0 && !loss.is_out_of_memory) continue;
    say("{}{} {}{}, with a resident peak of {}", launch.rank_text(), printable(loss.program),
        is_child(loss) ? "was ended by " + ending_text(status) : "did not exit",
        loss.is_out_of_memory ? " as the kernel ran out of memory" : "", bytes_text(loss.peak_bytes));
  }
}

void print_summary(const NodeMeeting::Records& records, const Command& command) {
  JobStatistics job;
  for (const auto& record : records) job.add_record(record);
  job.set_program(std::string(base_name(command[0])));
  std::fputs(job.summary().c_str(), stderr);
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
  std::optional<NodeMeeting> meeting;
  if (folder->has_other_nodes()) meeting.emplace(*place_in_job(environ));
  if (meeting && folder->is_first()) meeting->announce();
  set_variable("HUGEFIRST_RUN_FOLDER", folder->for_statistics());
  if (config.prints_summary) set_variable("HUGEFIRST_STATS", "0");

  Drafts drafts(folder->for_statistics(), launch.identity());
  const Ended child = run_and_wait(arguments.command, !config.trace_folder.empty(), [&] { drafts.look(); });
  const int status = child.wait_status;
  try {
    explain_losses(launch, arguments.command, child, drafts.conclude(child));
    if (status != 0) note_sudden_end(child, launch.traces());
    if (const auto ranks = folder->leave(status == 0)) {
      std::optional records = read_finished_statistics(folder->path());
      std::error_code ignored;
      fs::remove_all(folder->path(), ignored);
      if (meeting) records = meeting->hand_in(std::move(*records), *ranks, status == 0);
      if (records && !records->empty()) print_summary(*records, arguments.command);
      if (records && records->empty() && WIFEXITED(status) && config.is_enabled && config.plugins.empty())
        say("no statistics: the library was not loaded, or the program ended without calling exit");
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
      run.options[&option] =
          arguments.folder.starts_with("~/") ? fs::path(arguments.folder) : fs::absolute(arguments.folder);
    if (option.name == "TRACE_SAMPLE" && !arguments.sample.empty()) run.options[&option] = arguments.sample;
    if (option.name == "TRACE_LIMIT" && !arguments.limit.empty()) run.options[&option] = arguments.limit;
  }
  const Launch launch(run);
  const Ended child = run_and_wait(arguments.command, true);
  // Ctrl-C may now end the report.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  try {
    if (WIFSIGNALED(child.wait_status))
      say("{}{} was ended by {}", launch.rank_text(), printable(base_name(arguments.command[0])),
          ending_text(child.wait_status));
    const std::vector<fs::path> traces = launch.traces();
    note_sudden_end(child, traces);
    if (traces.empty()) throw Failure(1, "no trace was written");
    std::fputs(brief_report(traces).c_str(), stderr);
    const bool has_others = fs::is_directory(arguments.folder) && traces_in(arguments.folder).size() > traces.size();
    std::fputc('\n', stderr);
    say("for more, run hugefirst report on {}{}", printable(arguments.folder),
        has_others ? ", which also has the traces of another run or rank" : "");
  } catch (const std::runtime_error& error) {
    say("{}", printable(error.what()));
  }
  end_like(child.wait_status);
}

}  // namespace hf::cli

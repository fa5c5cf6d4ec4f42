#include "cli/run.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "cli/failure.hpp"
#include "cli/preflight.hpp"
#include "cli/preload.hpp"
#include "cli/report/commands.hpp"
#include "cli/run_folder.hpp"
#include "cli/run_traces.hpp"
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

// Flags win over the environment. The Config points into the environment.
Config apply_options(const RunArguments& arguments) {
  for (const auto& [option, value] : arguments.options) {
    Config scratch;
    Complaint complaint;
    if (!apply_option(*option, value, scratch, complaint)) {
      throw Failure(usage_status, "{} {}: {}", flag_for(*option), printable(value), complaint.view());
    }
    set_variable(fmt::format("{}{}", option_prefix, option->name), value);
  }
  Config config;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    Complaint complaint;
    if (std::string_view(*entry).starts_with(option_prefix) && !apply_variable(*entry, config, complaint)) {
      throw Failure(usage_status, "{}", complaint.view());
    }
  }
  return config;
}

// The program's children may be in another folder when they read these.
void anchor_paths(const Config& config) {
  std::error_code error;
  const std::string here = fs::current_path(error);
  if (error || here.find_first_of("'%") != std::string::npos) return;
  std::string plugins;
  std::string_view list = config.plugins;
  for (std::string_view entry; !(entry = take_entry(list)).empty();) {
    std::string_view arguments = entry;
    const std::string_view name = take_word(arguments).value_or("");
    const bool is_here = name.find_first_of("/.") != std::string_view::npos && !name.starts_with('/') &&
                         name.find('\'') == std::string_view::npos && fs::exists(name, error);
    plugins += is_here ? fmt::format("'{}/{}' {};", here, name, arguments) : fmt::format("{};", entry);
  }
  if (!plugins.empty()) set_variable("HUGEFIRST_HOOKS", plugins);
  if (!config.statistics_path.empty()) set_variable("HUGEFIRST_STATS", fs::path(here) / config.statistics_path);
  if (!config.trace_folder.empty()) set_variable("HUGEFIRST_TRACE", fs::path(here) / config.trace_folder);
}

// Returns whether any process left statistics.
bool print_summary(const fs::path& folder, const Command& command) {
  JobStatistics job;
  job.add_finished_files(folder);
  job.set_program(std::string(base_name(command[0])));
  if (job.processes() != 0) std::fputs(job.summary().c_str(), stderr);
  return job.processes() != 0;
}

void explain_ending(const Command& command, int wait_status, bool lacks_statistics) {
  if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGPIPE) {
    say("{} was ended by {}, and left no statistics", printable(base_name(command[0])), ending_text(wait_status));
  } else if (lacks_statistics && WIFEXITED(wait_status)) {
    say("no statistics: the library was not loaded, or the program ended without calling exit");
  }
}

Config prepare(const RunArguments& arguments) {
  const Config config = apply_options(arguments);
  const fs::path program = find_program(arguments.command[0]);
  anchor_paths(config);
  set_variables(preload_variables());
  if (!config.trace_folder.empty()) mark_traces();
  if (const auto obstacle = preload_obstacle(program)) {
    say("{}, so the preload cannot apply; it runs without hugefirst", *obstacle);
  }
  if (const auto obstacle = huge_only_obstacle(config)) {
    say("huge_only has no source of huge pages, so its host allocations will fail: {}", *obstacle);
  }
  return config;
}

}  // namespace

std::string flag_for(const Option& option) {
  std::string flag = "--";
  for (const char letter : option.name) flag += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  return flag;
}

void run(const RunArguments& arguments) {
  const Config config = prepare(arguments);
  std::optional<RunFolder> folder = arguments.is_quiet ? std::nullopt : RunFolder::join();
  if (!folder) become(arguments.command);
  set_variable("HUGEFIRST_RUN_FOLDER", folder->for_statistics());
  if (config.prints_summary) unsetenv("HUGEFIRST_STATS");
  const Ended child = run_and_wait(arguments.command, !config.trace_folder.empty());
  const int wait_status = child.wait_status;
  try {
    if (!config.trace_folder.empty() && wait_status != 0) note_sudden_end(child, marked_traces());
    const bool is_last = folder->leave(wait_status == 0);
    const bool has_statistics = is_last && print_summary(folder->path(), arguments.command);
    explain_ending(arguments.command, wait_status, is_last && !has_statistics);
    if (is_last) fs::remove_all(folder->path());
  } catch (const std::runtime_error& error) {
    say("{}", printable(error.what()));
  }
  end_like(wait_status);
}

void observe(const TraceArguments& arguments) {
  // An absolute path is never one of the words that switch the option on and off.
  RunArguments run{{}, true, arguments.command};
  for (const Option& option : options()) {
    if (option.name.ends_with("POLICY") || option.name == "MAPPINGS") run.options[&option] = "off";
    if (option.name == "TRACE") run.options[&option] = fs::absolute(arguments.folder);
    if (option.name == "TRACE_SAMPLE" && !arguments.sample.empty()) run.options[&option] = arguments.sample;
    if (option.name == "TRACE_LIMIT" && !arguments.limit.empty()) run.options[&option] = arguments.limit;
  }
  prepare(run);
  if (std::error_code error;
      arguments.folder.find('%') == std::string::npos &&
      ((fs::create_directories(arguments.folder, error), error) || access(arguments.folder.c_str(), W_OK) != 0)) {
    throw Failure(1, "cannot write to {}: {}", printable(arguments.folder),
                  error ? error.message() : std::strerror(errno));
  }
  const Ended child = run_and_wait(arguments.command, true);
  // Ctrl-C may now end the report.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  try {
    if (WIFSIGNALED(child.wait_status))
      say("{} was ended by {}", printable(base_name(arguments.command[0])), ending_text(child.wait_status));
    const std::vector<fs::path> traces = marked_traces();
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

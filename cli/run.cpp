#include "cli/run.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "cli/failure.hpp"
#include "cli/preflight.hpp"
#include "cli/statistics_files.hpp"
#include "core/rule.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view library_name = "libhugefirst.so";

void set_variable(std::string_view name, const std::string& value) {
  setenv(std::string(name).c_str(), value.c_str(), 1);
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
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

fs::path find_library() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const fs::path& place : {folder.parent_path() / "lib", folder}) {
    if (fs::exists(place / library_name)) return place / library_name;
  }
  throw Failure(usage_status, "cannot find {} in {} or beside this command", library_name,
                printable((folder.parent_path() / "lib").string()));
}

// First in the list, because the first malloc is the one that a program gets.
void add_to_preload(const fs::path& library) {
  std::string entry = library;
  if (entry.find_first_of(":;$") != std::string::npos) {
    throw Failure(usage_status, "the loader cannot preload from a path with ':', ';' or '$': {}", printable(entry));
  }
  // LD_PRELOAD splits at spaces, and the search path does not.
  if (entry.find(' ') != std::string::npos) {
    const std::string search_path = variable("LD_LIBRARY_PATH");
    set_variable("LD_LIBRARY_PATH", library.parent_path().string() + (search_path.empty() ? "" : ":") + search_path);
    entry = library_name;
  }
  const std::string others = variable("LD_PRELOAD");
  for (std::string_view rest = others; !rest.empty();) {
    const std::string_view other = take_until(rest, ": ");
    if (!other.empty() && base_name(other) != library_name) entry += fmt::format(":{}", other);
  }
  set_variable("LD_PRELOAD", entry);
}

// Each process of the job leaves its statistics here.
std::optional<fs::path> make_run_folder() {
  std::error_code error;
  std::string pattern = fs::absolute(fs::temp_directory_path(error) / "hugefirst-XXXXXX", error);
  if (!error && mkdtemp(pattern.data()) != nullptr) return pattern;
  say("there will be no summary: cannot make a temporary folder: {}", error ? error.message() : std::strerror(errno));
  return std::nullopt;
}

void print_summary(const fs::path& folder, const Command& command, int wait_status) {
  JobStatistics job;
  for (const fs::path& file : statistics_files_in(folder)) {
    try {
      job.add_file(file);
    } catch (const Failure&) {
      // A process that outlives the program may be writing its file just now.
      continue;
    }
  }
  job.set_program(std::string(base_name(command[0])));
  if (job.processes() != 0) std::fputs(job.summary().c_str(), stderr);
  if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGPIPE) {
    say("{} was ended by SIG{}, and left no statistics", printable(base_name(command[0])),
        sigabbrev_np(WTERMSIG(wait_status)) != nullptr ? sigabbrev_np(WTERMSIG(wait_status)) : "RT");
  } else if (job.processes() == 0 && WIFEXITED(wait_status)) {
    say("no statistics: the library was not loaded, or the program ended without calling exit");
  }
}

}  // namespace

std::string flag_for(const Option& option) {
  std::string flag = "--";
  for (const char letter : option.name) flag += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  return flag;
}

void run(const RunArguments& arguments) {
  const Config config = apply_options(arguments);
  const fs::path program = find_program(arguments.command[0]);
  anchor_paths(config);
  add_to_preload(find_library());
  if (const auto obstacle = preload_obstacle(program)) {
    say("{}, so the preload cannot apply; it runs without hugefirst", *obstacle);
  }
  if (const auto obstacle = huge_only_obstacle(config)) {
    say("huge_only has no source of huge pages, so its host allocations will fail: {}", *obstacle);
  }

  const std::optional<fs::path> folder = arguments.is_quiet ? std::nullopt : make_run_folder();
  if (!folder) become(arguments.command);
  set_variable("HUGEFIRST_RUN_FOLDER", *folder);
  if (config.prints_summary) unsetenv("HUGEFIRST_STATS");
  const int wait_status = run_and_wait(arguments.command);
  try {
    print_summary(*folder, arguments.command, wait_status);
    fs::remove_all(*folder);
  } catch (const fs::filesystem_error& error) {
    say("{}", printable(error.what()));
  }
  end_like(wait_status);
}

}  // namespace hf::cli

// The command line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "cli/failure.hpp"
#include "cli/run.hpp"
#include "cli/statistics_files.hpp"
#include "cli/witness.hpp"

namespace hf::cli {
namespace {

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* const command = app.add_subcommand("run", "Run a program under the library, and sum up what it got");
  command->prefix_command()->footer(
      "Usage in full: hugefirst run [OPTIONS] -- PROGRAM [ARGUMENTS]\n\n"
      "POLICY is huge_first, huge_only or normal_only, each also with _p2p, or off.\n"
      "SIZE is such as 64M or 1.5G; AMOUNT is a size or a percentage.\n"
      "Each option is also a variable: --device-limit is HUGEFIRST_DEVICE_LIMIT.\n");
  command->add_flag("-q,--quiet", arguments.is_quiet, "Print no summary, and do not count small blocks for one.");
  for (const Option& option : options()) {
    if (option.help.empty()) continue;
    const auto store = [&arguments, &option](const std::string& value) { arguments.options[&option] = value; };
    command
        ->add_option_function<std::string>(flag_for(option), store,
                                           fmt::format("{} [{}]", option.help, option.fallback))
        ->type_name(std::string(option.placeholder));
  }
  return command;
}

// `rest` is what follows the first "--", which belongs to the program if its name came earlier.
Command program_and_arguments(Command words, std::span<char*> rest) {
  if (!words.empty() && words[0].starts_with('-')) {
    throw Failure(usage_status, "run has no option {}; see hugefirst run --help", printable(words[0]));
  }
  words.insert(words.end(), rest.begin() + (words.empty() && !rest.empty() ? 1 : 0), rest.end());
  if (words.empty()) throw Failure(usage_status, "run needs a program: hugefirst run [OPTIONS] -- PROGRAM [ARGUMENTS]");
  return words;
}

void report(const std::vector<std::string>& paths) {
  JobStatistics job;
  for (const std::string& path : paths) {
    if (!std::filesystem::is_directory(path)) {
      job.add_file(path);
      continue;
    }
    const auto files = statistics_files_in(path);
    if (files.empty()) throw Failure(1, "{} has no statistics files", printable(path));
    for (const auto& file : files) job.add_file(file);
  }
  fmt::print("{}", job.summary());
}

int dispatch(std::span<char*> words) {
  CLI::App app("Gives an unmodified program's host and CUDA allocations the policy that you choose.", "hugefirst");
  app.set_version_flag("--version", "hugefirst " HUGEFIRST_VERSION);
  app.require_subcommand(0, 1);

  RunArguments run_arguments;
  const CLI::App* const run_command = add_run(app, run_arguments);
  std::vector<std::string> paths;
  CLI::App* const report_command = app.add_subcommand("report", "Sum up statistics files as one job");
  report_command->add_option("PATH", paths, "Files that HUGEFIRST_STATS wrote, or folders of them")->required();

  const bool is_run = words.size() > 1 && words[1] == std::string_view("run");
  const auto dashes = is_run ? std::ranges::find(words, std::string_view("--")) : words.end();
  try {
    app.parse(static_cast<int>(dashes - words.begin()), words.data());
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    throw Failure(usage_status, "{}; see hugefirst --help", printable(error.what()));
  }

  if (run_command->parsed()) {
    run_arguments.command = program_and_arguments(run_command->remaining(), {dashes, words.end()});
    run(run_arguments);
  }
  if (!report_command->parsed()) {
    std::fputs(app.help().c_str(), stderr);
    return usage_status;
  }
  report(paths);
  return 0;
}

}  // namespace
}  // namespace hf::cli

int main(int argc, char** argv) {
  using namespace hf::cli;
  if (argc == 1 && argv[0] == Witness::name) Witness::serve();
  try {
    return dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hugefirst: %s\n", error.what());
    const auto* const failure = dynamic_cast<const Failure*>(&error);
    return failure != nullptr ? failure->status() : 1;
  }
}

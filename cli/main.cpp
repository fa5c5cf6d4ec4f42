// The command line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "cli/failure.hpp"
#include "cli/report/commands.hpp"
#include "cli/run.hpp"
#include "cli/trace/figures.hpp"
#include "cli/witness.hpp"

namespace hf::cli {
namespace {

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* const command = app.add_subcommand("run", "Run a program under the library, and sum up what it got");
  command->prefix_command()->footer(
      "Usage in full: hugefirst run [OPTIONS] -- PROGRAM [ARGUMENTS]\n\n"
      "POLICY is huge_first, huge_only or normal_only, each also with _p2p, auto or off.\n"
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

void add_report(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<ReportArguments>();
  CLI::App* const command = app.add_subcommand("report", "Report on traces, or sum up statistics files, as one job");
  command->add_option("PATH", arguments->paths, "Traces, statistics files, or folders of them")->required();
  CLI::Option* const json = command->add_flag("--json", arguments->is_json, "Write JSON.");
  command->add_flag("--html", arguments->is_html, "Write one self-contained web page.")->excludes(json);
  command->add_option("-o,--output", arguments->output, "Write to this file.")->type_name("FILE");
  command->add_option("--diff", arguments->earlier_path, "Show what has changed since this run.")->type_name("BEFORE");
  command
      ->add_option("--fail-if", arguments->conditions,
                   "End with status 3 if, say, 'peak>2G', 'leak>1M' or 'device.peak>20G'.")
      ->type_name("CONDITION")
      ->allow_extra_args(false);
  command->add_option("--top", arguments->top, "Sites in each list. [5; 20 in JSON, 100 on a page]")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N");
  command->add_option("--depth", arguments->depth, "Frames that tell sites apart. [4]")
      ->check(CLI::Range(1, 1000).description(""))
      ->type_name("N");
  command->callback([arguments, &status] { status = report(*arguments); });
}

void add_export(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<ExportArguments>();
  std::vector<std::string> figures;
  for (const FigureKey& key : std::span(figure_keys).first<11>()) figures.emplace_back(key.name);
  CLI::App* const command = app.add_subcommand("export", "Convert traces for pprof, Perfetto or flame-graph tools");
  command->add_option("PATH", arguments->paths, "Traces, or folders of them")->required();
  command->add_option("-f,--format", arguments->format, "What to write.")
      ->required()
      ->transform(CLI::IsMember({"pprof", "perfetto", "folded"}, CLI::ignore_case));
  command->add_option("-o,--output", arguments->output, "Write to this file.")->type_name("FILE");
  command->add_option("--space", arguments->space, "Keep only this space.")
      ->transform(CLI::IsMember({"host", "device", "pinned"}, CLI::ignore_case));
  command->add_option("--figure", arguments->figure, "What folded stacks count. [peak_bytes]")
      ->transform(CLI::IsMember(figures, CLI::ignore_case));
  command->callback([arguments, &status] { status = export_traces(*arguments); });
}

int dispatch(std::span<char*> words) {
  CLI::App app("Gives an unmodified program's host and CUDA allocations the policy that you choose.", "hugefirst");
  app.set_version_flag("--version", "hugefirst " HUGEFIRST_VERSION);
  app.require_subcommand(0, 1);

  RunArguments run_arguments;
  const CLI::App* const run_command = add_run(app, run_arguments);
  int status = 0;
  add_report(app, status);
  add_export(app, status);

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
  if (!app.get_subcommands().empty()) return status;
  std::fputs(app.help().c_str(), stderr);
  return usage_status;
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

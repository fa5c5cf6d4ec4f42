// The command line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>
#include <span>

#include "cli/attach/attach.hpp"
#include "cli/common/duration.hpp"
#include "cli/common/failure.hpp"
#include "cli/doctor/doctor.hpp"
#include "cli/doctor/gpu_trials.hpp"
#include "cli/launch/preload.hpp"
#include "cli/launch/signal_probe.hpp"
#include "cli/report/commands.hpp"
#include "cli/report/names_command.hpp"
#include "cli/run/run.hpp"
#include "cli/top/top.hpp"
#include "cli/trace/figures.hpp"
#include "cli/tune/tune.hpp"
#include "os/path_template.hpp"

namespace hf::cli {
namespace {

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* const command = app.add_subcommand("run", "Run a program under the library, and sum up what it got");
  command->prefix_command()->footer(
      "Usage in full: hugefirst run [OPTIONS] -- PROGRAM [ARGUMENTS]\n\n"
      "POLICY is auto or off; or huge_first, huge_only or normal_only, each also with _p2p.\n"
      "SIZE is such as 64M or 1.5G; AMOUNT is a size or a percentage.\n"
      "Each option is also a variable: --device-limit is HUGEFIRST_DEVICE_LIMIT.\n");
  command->add_flag("-q,--quiet", arguments.is_quiet, "Print no summary, and do not count small blocks for one.");
  for (const Option& option : options()) {
    if (option.help.empty()) continue;
    const auto store = [&arguments, &option](const std::string& value) { arguments.options[&option] = value; };
    if (option.placeholder.empty()) {
      command->add_flag_callback(
          flag_for(option), [store] { store("1"); }, std::string(option.help));
      continue;
    }
    command
        ->add_option_function<std::string>(flag_for(option), store,
                                           fmt::format("{} [{}]", option.help, option.fallback))
        ->type_name(std::string(option.placeholder));
  }
  return command;
}

// "; did you mean --policy?", or where to look.
std::string hint_for(const CLI::App& command, std::string_view typed) {
  std::vector<std::string> names;
  for (const CLI::Option* const option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  for (const CLI::App* const each : command.get_subcommands({})) names.push_back(each->get_name());
  NearestName nearest(first(typed, typed.find('=')));
  for (const std::string& name : names) nearest.consider(name);
  if (!nearest.name().empty()) return fmt::format("; did you mean {}?", nearest.name());
  return fmt::format("; see hugefirst {}--help", command.get_parent() != nullptr ? command.get_name() + ' ' : "");
}

[[noreturn]] void refuse_word(const CLI::App& command, std::string_view word) {
  throw Failure(usage_status, "{} {} {}{}",
                command.get_parent() != nullptr ? command.get_name() + " has no" : "there is no",
                word.starts_with('-')             ? "option"
                : command.get_parent() != nullptr ? "argument"
                                                  : "command",
                printable(word), hint_for(command, word));
}

// `rest` is what follows the first "--", which belongs to the program if its name came earlier.
Command program_and_arguments(const CLI::App& command, std::span<char*> rest) {
  Command words = command.remaining();
  if (!words.empty() && words[0].starts_with('-')) refuse_word(command, words[0]);
  words.insert(words.end(), rest.begin() + (words.empty() && !rest.empty() ? 1 : 0), rest.end());
  if (words.empty())
    throw Failure(usage_status, "{0} needs a program: hugefirst {0} [OPTIONS] -- PROGRAM [ARGUMENTS]",
                  command.get_name());
  return words;
}

// For a value that we parse ourselves, as people type it.
template <class Value, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, Value& value, Parse parse,
                        std::string_view expected, const std::string& help) {
  const auto store = [=, &value](const std::string& text) {
    const auto parsed = parse(text);
    if (!parsed)
      throw Failure(usage_status, "{} {}: expected {}", after(flag, flag.rfind("--")), printable(text), expected);
    value = *parsed;
  };
  return command.add_option_function<std::string>(flag, store, help);
}

std::optional<std::chrono::milliseconds> parse_time(std::string_view text) { return parse_duration(text); }
constexpr std::string_view time_examples = "a time such as 30s, 5m or 1h";

CLI::App* add_trace(CLI::App& app, TraceArguments& arguments, AttachArguments& running) {
  CLI::App* const command =
      app.add_subcommand("trace", "Record a program's memory as it is, and say who held the peak");
  command->prefix_command()->footer(
      "Usage in full: hugefirst trace [OPTIONS] -- PROGRAM [ARGUMENTS]\n"
      "           or: hugefirst trace [-o DIR] --pid PID [--for TIME]\n");
  command->add_option("-o,--output", arguments.folder, "The folder for the traces. [hugefirst-traces]")
      ->type_name("DIR");
  const auto parse_pid = [](std::string_view text) {
    return parse_number(text) > 0UL && parse_number(text) <= std::uint64_t{INT_MAX} ? parse_number(text) : std::nullopt;
  };
  CLI::Option* const pid =
      add_parsed(*command, "-p,--pid", running.pid, parse_pid, "the ID of one process",
                 "Trace this process and its descendants, which run with the library, from now on.")
          ->type_name("PID");
  add_parsed(*command, "--for", running.duration, parse_time, time_examples, "How long to trace it. [until Ctrl-C]")
      ->type_name("TIME")
      ->needs(pid);
  command
      ->add_option("--trace-sample", arguments.sample,
                   "Bytes between samples of small blocks; 0 records every call. [512K]")
      ->type_name("SIZE")
      ->excludes(pid);
  command->add_option("--trace-limit", arguments.limit, "The most disk that the traces take. [none]")
      ->type_name("SIZE")
      ->excludes(pid);
  command->add_option("--hooks", arguments.hooks, "Plugins to load, as for hugefirst run. [none]")
      ->type_name("PLUGINS")
      ->excludes(pid);
  return command;
}

// Unlike a limit, it may be over 100%. A small bare number is more likely a percentage than bytes.
std::optional<Amount> parse_extra_memory(std::string_view text) {
  text = trim(text);
  if (same_name(text, "none") || means_unlimited(text)) return Amount{};
  const auto number = parse_number(trim(first(text, text.size() - (text.ends_with('%') ? 1 : 0))));
  if (!number || *number > 100'000) return parse_amount(text);
  return text.ends_with('%') || *number == 0
             ? std::optional(Amount{*number * 10'000, *number == 0 ? Amount::Unit::bytes : Amount::Unit::millionths})
             : std::nullopt;
}

CLI::App* add_tune(CLI::App& app, TuneArguments& arguments) {
  CLI::App* const command = app.add_subcommand("tune", "Find out whether a program gains, and with which settings");
  command->prefix_command()->footer(
      "Usage in full: hugefirst tune [OPTIONS] -- PROGRAM [ARGUMENTS]\n\nThe program is run many times, so choose a "
      "short job that can be repeated.\n");
  add_parsed(*command, "-t,--time", arguments.budget, parse_time, time_examples, "The most time to spend. [3m]")
      ->type_name("TIME");
  add_parsed(*command, "--max-extra-memory", arguments.extra_memory, parse_extra_memory,
             "a size such as 2G, a percentage such as 50%, or none",
             "Recommend nothing that raises the peak by more. [25%, or 32M if that is more]")
      ->type_name("AMOUNT");
  const auto parse_rounds = [](std::string_view text) {
    return parse_number(text) >= 3UL && parse_number(text) <= 10'000UL ? parse_number(text) : std::nullopt;
  };
  add_parsed(*command, "--rounds", arguments.max_rounds, parse_rounds, "a whole number from 3 to 10000",
             "The most runs of each setting. [10]")
      ->type_name("N");
  return command;
}

void add_doctor(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<DoctorArguments>();
  CLI::App* const command =
      app.add_subcommand("doctor", "Show what this machine allows, and how to fix what is missing");
  command->add_option("PROGRAM", arguments->program, "Show the settings that this program gets");
  command->add_flag("--json", arguments->is_json, "Write JSON.");
  command->add_flag("--test-gpu", arguments->tests_gpu,
                    "Check and time the library on the first GPU, in about a minute.");
  const auto parse = [](std::string_view text) {
    return parse_size(text) > 0UL && parse_size(text) <= max_block_bytes ? parse_size(text) : std::nullopt;
  };
  add_parsed(*command, "--size", arguments->buffer_bytes, parse, "a size such as 512M or 16G",
             "The buffer by which pools, limits and translation entries are judged. [1G]")
      ->type_name("SIZE");
  command->callback([arguments, &status] { status = doctor(*arguments); });
}

void add_top(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<TopArguments>();
  CLI::App* const command = app.add_subcommand("top", "Watch the processes that run with HUGEFIRST_LIVE=1");
  command->add_flag("--once", arguments->is_once, "Print the figures and end, as it does when not on a terminal.");
  command->add_flag("--prometheus", arguments->is_prometheus, "Write Prometheus's text format.");
  add_parsed(*command, "-i,--interval", arguments->interval, parse_time, time_examples,
             "Repeat this often. [2s on a terminal]")
      ->type_name("TIME");
  command->add_option("-o,--output", arguments->output, "Replace this file each time, in one step.")->type_name("FILE");
  command->callback([arguments, &status] { status = top(*arguments); });
}

void add_native_flag(CLI::App& command, bool& keeps_interpreter) {
  command.add_flag("--native", keeps_interpreter,
                   "Keep Python's own C frames, and name sites by their innermost frames.");
}

void add_range(CLI::App& command, TimeRange& range) {
  CLI::Option* const region =
      command.add_option("--region", range.region, "Cover only this region. 'step#3' is the third named step.")
          ->type_name("NAME");
  command
      .add_option_function<std::string>(
          "--from", [&range](const std::string& text) { range.from.emplace("--from", text); },
          "Begin at this time: since the start (6s, 2h), before the end (-30m), or by the clock (14:30, Tuesday).")
      ->type_name("TIME")
      ->excludes(region);
  command
      .add_option_function<std::string>(
          "--to", [&range](const std::string& text) { range.to.emplace("--to", text); }, "End at this time.")
      ->type_name("TIME")
      ->excludes(region);
}

void add_binaries(CLI::App& command, std::vector<std::string>& binaries) {
  command.add_option("--binaries", binaries, "Look here too for the program, its libraries and their debug files.")
      ->type_name("DIR")
      ->allow_extra_args(false);
}

void add_names(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<NamesArguments>();
  CLI::App* const command =
      app.add_subcommand("names", "Store the names of frames beside traces, so that they open on any machine");
  command->add_option("PATH", arguments->paths, "Traces, or folders of them")->required();
  add_binaries(*command, arguments->binaries);
  command->callback([arguments, &status] { status = store_names(*arguments); });
}

void add_run_choice(CLI::App& command, RunChoice& run) {
  add_parsed(command, "--run", run, RunChoice::parse, "a number from 1, latest, previous or all",
             "Which of a folder's runs: a number from 1, latest, previous or all. [latest]")
      ->type_name("N");
}

void add_report(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<ReportArguments>();
  CLI::App* const command = app.add_subcommand("report", "Report on traces, or sum up statistics files, as one job");
  command->add_option("PATH", arguments->paths, "Traces, statistics files, or folders of them")->required();
  command->add_flag("--full", arguments->is_full, "Show every list, and not only one screen.");
  CLI::Option* const json = command->add_flag("--json", arguments->is_json, "Write JSON.");
  command->add_flag("--html", arguments->is_html, "Write one self-contained web page.")->excludes(json);
  command->add_option("-o,--output", arguments->output, "Write to this file, as a page or JSON if its name says so.")
      ->type_name("FILE");
  command->add_option("--diff", arguments->earlier_path, "Show what has changed since this run.")->type_name("BEFORE");
  command
      ->add_option("--fail-if", arguments->conditions,
                   "End with status 3 if, say, 'resident>4G', 'peak>2G', 'leak>1M' or 'device.peak>20G'.")
      ->type_name("CONDITION")
      ->allow_extra_args(false);
  command->add_option("--top", arguments->top, "Sites in each list. [5; 20 in JSON, 100 on a page]")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N");
  command->add_option("--depth", arguments->depth, "Frames that tell sites apart. [4]")
      ->check(CLI::Range(1, 1000).description(""))
      ->type_name("N");
  add_run_choice(*command, arguments->run);
  add_range(*command, arguments->range);
  add_binaries(*command, arguments->binaries);
  add_native_flag(*command, arguments->keeps_interpreter);
  command->callback([arguments, &status] { status = report(*arguments); });
}

void add_export(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<ExportArguments>();
  std::vector<std::string> figures;
  for (const FigureKey& key : std::span(figure_keys).first<12>()) figures.emplace_back(key.name);
  CLI::App* const command = app.add_subcommand("export", "Convert traces for pprof, Perfetto or flame-graph tools");
  command->add_option("PATH", arguments->paths, "Traces, or folders of them")->required();
  command->add_option("-f,--format", arguments->format, "What to write.")
      ->required()
      ->transform(CLI::IsMember({"pprof", "perfetto", "folded"}, CLI::ignore_case));
  command->add_option("-o,--output", arguments->output, "Write to this file.")->type_name("FILE");
  command->add_option("--space", arguments->space, "Keep only this space.")
      ->transform(CLI::IsMember({"host", "device", "pinned", "mapped"}, CLI::ignore_case));
  command->add_option("--figure", arguments->figure, "What folded stacks count. [peak_bytes]")
      ->transform(CLI::IsMember(figures, CLI::ignore_case));
  add_run_choice(*command, arguments->run);
  add_range(*command, arguments->range);
  add_binaries(*command, arguments->binaries);
  add_native_flag(*command, arguments->keeps_interpreter);
  command->callback([arguments, &status] { status = export_traces(*arguments); });
}

// A shell leaves the ~ in --output=~/x as it is.
void expand_homes(CLI::App& app) {
  const auto expand = [](const std::string& path) {
    Text<PATH_MAX> home;
    const std::string_view rest = take_home(path, variable("HOME"), home);
    return std::string(home.view()).append(rest);
  };
  for (CLI::App* const command : app.get_subcommands([](CLI::App*) { return true; })) {
    for (const char* const flag : {"--output", "--diff", "--binaries"}) {
      if (CLI::Option* const option = command->get_option_no_throw(flag)) option->transform(expand);
    }
  }
}

int dispatch(std::span<char*> words) {
  CLI::App app(
      "hugefirst makes a program that uses much memory faster, with huge pages, and shows which lines hold\n"
      "its memory, on the host and on GPUs. The program needs no change.\n\n"
      "  hugefirst tune -- PROGRAM     does it get faster?\n"
      "  hugefirst run -- PROGRAM      run it so\n"
      "  hugefirst trace -- PROGRAM    where does its memory go, and why was it killed?\n",
      "hugefirst");
  app.set_version_flag("--version", "hugefirst " HUGEFIRST_VERSION);
  app.footer("With the Python package, python -m hugefirst install-kernel adds a kernel to Jupyter.");
  app.require_subcommand(0, 1);

  RunArguments run_arguments;
  TuneArguments tune_arguments;
  TraceArguments trace_arguments;
  AttachArguments attach_arguments;
  int status = 0;
  add_doctor(app, status);
  const CLI::App* const tune_command = add_tune(app, tune_arguments);
  const CLI::App* const run_command = add_run(app, run_arguments);
  const CLI::App* const trace_command = add_trace(app, trace_arguments, attach_arguments);
  add_top(app, status);
  add_report(app, status);
  add_export(app, status);
  add_names(app, status);
  expand_homes(app);

  if (words.size() > 1 && words[1] == std::string_view("help")) {
    const auto named =
        app.get_subcommands([&](CLI::App* each) { return words.size() > 2 && each->check_name(words[2]); });
    if (named.empty() && words.size() > 2 && !is_any_of(words[2], {"help"})) refuse_word(app, words[2]);
    std::fputs((named.empty() ? app.help() : named[0]->help("hugefirst")).c_str(), stdout);
    return 0;
  }
  if (words.size() == 2 && words[1] == trial_argument) return make_trial_allocation();
  if (words.size() == 3 && words[1] == gpu_trial_argument) return make_gpu_trial(words[2]);
  const bool is_run = words.size() > 1 && is_any_of(words[1], {"run", "tune", "trace"});
  const auto dashes = is_run ? std::ranges::find(words, std::string_view("--")) : words.end();
  try {
    app.parse(static_cast<int>(dashes - words.begin()), words.data());
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    // A word that nothing takes is the likelier cause of whatever else is wrong.
    const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands()[0];
    if (!app.remaining().empty()) refuse_word(app, app.remaining()[0]);
    if (!is_run && !command.remaining().empty()) refuse_word(command, command.remaining()[0]);
    throw Failure(usage_status, "{}; see hugefirst --help", printable(error.what()));
  }

  if (run_command->parsed()) {
    run_arguments.command = program_and_arguments(*run_command, {dashes, words.end()});
    run(run_arguments);
  }
  if (attach_arguments.pid != 0) {
    if (!trace_command->remaining().empty() && trace_command->remaining()[0].starts_with('-'))
      refuse_word(*trace_command, trace_command->remaining()[0]);
    if (!trace_command->remaining().empty() || dashes != words.end())
      throw Failure(usage_status, "trace takes one --pid or a program, and not both");
    return attach(attach_arguments, trace_arguments.folder);
  }
  if (trace_command->parsed()) {
    trace_arguments.command = program_and_arguments(*trace_command, {dashes, words.end()});
    observe(trace_arguments);
  }
  if (tune_command->parsed()) {
    tune_arguments.command = program_and_arguments(*tune_command, {dashes, words.end()});
    return tune(tune_arguments);
  }
  if (!app.get_subcommands().empty()) return status;
  std::fputs(app.help().c_str(), stderr);
  return usage_status;
}

}  // namespace
}  // namespace hf::cli

// So the library records nothing of this process, if it is preloaded here too.
extern "C" const char hugefirst_is_command = 1;

int main(int argc, char** argv) {
  using namespace hf::cli;
  if (argc == 1 && argv[0] == SignalProbe::name) SignalProbe::serve();
  try {
    return dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::bad_alloc&) {
    std::fputs("hugefirst: out of memory; a report needs about 1 KiB for each distinct stack\n", stderr);
    return 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hugefirst: %s\n", error.what());
    const auto* const failure = dynamic_cast<const Failure*>(&error);
    return failure != nullptr ? failure->status() : 1;
  }
}

#include "cli/report/commands.hpp"

#include <unistd.h>

#include <cstring>
#include <iostream>

#include "cli/common/failure.hpp"
#include "cli/report/condition.hpp"
#include "cli/report/exports.hpp"
#include "cli/report/opening.hpp"
#include "cli/report/page.hpp"
#include "cli/report/text.hpp"
#include "cli/statistics/files.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

template <class Write>
void write_output(const std::string& path, Write write) {
  const bool is_file = !path.empty() && path != "-";
  if (is_file && TraceFile::looks_like_one(path))
    throw Failure(usage_status, "will not write over the trace {}", printable(path));
  std::ofstream file;
  if (is_file) file.open(path, std::ios::binary);
  std::ostream& out = is_file ? file : std::cout;
  if (out) write(out);
  if (!out.flush())
    throw Failure(1, "cannot write to {}: {}", is_file ? printable(path) : "standard output", std::strerror(errno));
}

int status_after_reading(const Job& job) {
  const auto is_damaged = [](const Process& process) { return process.ending == Ending::damaged; };
  return job.unreadable.empty() && std::ranges::none_of(job.processes, is_damaged) ? 0 : 1;
}

void say_problems(const Job& job) {
  for (const std::string& problem : job.unreadable) say("{}", problem);
  for (const Process& process : job.processes) {
    if (process.problem.empty()) continue;
    say("{} is {}: {}", printable(process.path.string()), process.ending == Ending::cut ? "cut" : "damaged",
        process.problem);
  }
}

// "--html page.html" is what people type.
void choose_page_file(ReportArguments& arguments) {
  const auto page =
      std::ranges::find_if(arguments.paths, [](const std::string& path) { return path.ends_with(".html"); });
  if (arguments.output.empty() && page != arguments.paths.end() && arguments.paths.size() > 1) {
    arguments.output = *page;
    arguments.paths.erase(page);
  }
  if (arguments.output.empty() && isatty(STDOUT_FILENO) != 0) {
    say("writing {}", arguments.output = "hugefirst-report.html");
  }
}

// One that a full disk or a kill has left empty does not hide the others.
std::string statistics_text(const std::vector<fs::path>& files, bool is_json, int& status) {
  if (files.empty()) return "";
  JobStatistics job;
  std::vector<std::string> problems;
  for (const fs::path& file : files) {
    try {
      job.add_file(file);
    } catch (const Failure& failure) {
      problems.emplace_back(failure.what());
    }
  }
  if (job.processes() == 0 && problems.empty())
    throw Failure(1, "{} is a report, and not a statistics file", printable(files[0].string()));
  if (job.processes() == 0) throw Failure(1, "{}", fmt::join(problems, "\nhugefirst: "));
  for (const std::string& problem : problems) say("{}", problem);
  status = problems.empty() ? 0 : 1;
  return is_json ? dump(job.to_json(), 2) + '\n' : job.summary();
}

}  // namespace

int report(ReportArguments arguments) {
  const std::vector<Condition> conditions(arguments.conditions.begin(), arguments.conditions.end());
  if (!arguments.is_html && !arguments.is_json) {
    const std::string extension = fs::path(arguments.output).extension();
    arguments.is_html = is_any_of(extension, {".html", ".htm"});
    arguments.is_json = is_any_of(extension, {".json"});
  }
  if (arguments.is_html) choose_page_file(arguments);
  Inputs inputs = find_inputs(arguments.paths, arguments.run);
  const bool needs_traces = (arguments.is_json && !inputs.traces.empty()) || arguments.is_html || !conditions.empty() ||
                            !arguments.earlier_path.empty() || arguments.range.from || arguments.range.to ||
                            arguments.range.region;
  const std::vector<fs::path> statistics =
      needs_traces ? std::vector<fs::path>() : std::exchange(inputs.statistics, {});
  for (const fs::path& file : statistics) {
    if (std::error_code error;
        fs::equivalent(file, arguments.output, error) && !read_statistics(file).contains("processes"))
      throw Failure(usage_status, "will not write over the statistics file {}", printable(file.string()));
  }
  int status = 0;
  std::string text = statistics_text(statistics, arguments.is_json, status);
  if (inputs.traces.empty() && !needs_traces) {
    write_output(arguments.output, [&](std::ostream& out) { out << text; });
    for (const std::string& note : inputs.notes) say("{}", printable_line(note));
    return status;
  }

  CallTree tree;
  NamePlaces places = name_places(inputs.traces, arguments.binaries);
  if (!arguments.earlier_path.empty()) {
    const NamePlaces more = name_places(find_inputs({arguments.earlier_path}, {true}).traces, {});
    places.trace_folders.insert(places.trace_folders.end(), more.trace_folders.begin(), more.trace_folders.end());
  }
  Symbols symbols(tree, arguments.keeps_interpreter, std::move(places));
  const Extent extent{arguments.top.value_or(arguments.is_html   ? 100
                                             : arguments.is_json ? 20
                                                                 : 5),
                      arguments.depth.value_or(4), arguments.top.value_or(arguments.is_json ? 20 : 8),
                      arguments.depth.has_value()};
  Job job = open_traces(std::move(inputs));
  PageStacks page_stacks(job, tree, symbols, extent.depth);
  Reading reading{arguments.range, arguments.is_html};
  if (arguments.is_html) reading.after = [&](const Process& process) { page_stacks.add(process); };
  read_events(job, tree, reading);
  status = std::max(status, status_after_reading(job));
  Json comparison;
  if (!arguments.earlier_path.empty()) {
    // A folder that is compared with itself stands for the run before.
    std::error_code ignored;
    const bool is_same = fs::is_directory(arguments.earlier_path, ignored) &&
                         fs::equivalent(arguments.earlier_path, arguments.paths[0], ignored);
    Job earlier = open_traces(
        find_inputs({arguments.earlier_path}, is_same ? RunChoice{false, arguments.run.number - 1} : RunChoice{}));
    read_events(earlier, tree, {arguments.range});
    say_problems(earlier);
    status = std::max(status, status_after_reading(earlier));
    comparison = make_comparison(earlier, job, symbols, extent);
  }
  Json document = make_document(job, symbols, extent);
  if (!comparison.is_null()) document["diff"] = comparison;
  text += arguments.is_html                            ? report_page(job, document, page_stacks)
          : arguments.is_json                          ? dump(document, 2) + '\n'
          : arguments.is_full || !comparison.is_null() ? full_text(document)
                                                       : overview_text(document);
  write_output(arguments.output, [&](std::ostream& out) { out << text; });
  // What a cut trace lacks may be what would have met a condition.
  const bool cannot_judge =
      !conditions.empty() && std::ranges::count(job.processes, Ending::cut, &Process::ending) != 0;
  if (cannot_judge) status = 1;
  if (cannot_judge || status_after_reading(job) != 0) say_problems(job);
  for (const std::string& name : conditions.empty() ? std::vector<std::string>() : untraced_names(job)) {
    say("no condition can pass, since {} could not be traced", printable(name));
    status = 1;
  }
  for (const Condition& condition : conditions) {
    if (const auto warning = condition.warning(job)) say("{}", *warning);
    for (const std::string& breach : condition.breaches(job)) {
      say("{}", breach);
      status = condition_status;
    }
  }
  return status;
}

int export_traces(const ExportArguments& arguments) {
  if (arguments.format == "pprof" && arguments.output.empty() && isatty(STDOUT_FILENO) != 0) {
    throw Failure(usage_status, "a pprof profile is not text: name a file with -o");
  }
  std::uint32_t space_bits = every_space | bit(mapped_space);
  for (const Space space : traced_spaces) space_bits = arguments.space == traced_names[space] ? bit(space) : space_bits;
  CallTree tree;
  Inputs inputs = find_inputs(arguments.paths, arguments.run);
  Symbols symbols(tree, arguments.keeps_interpreter, name_places(inputs.traces, arguments.binaries));
  Job job = open_traces(std::move(inputs));
  for (const std::string& note : job.notes) say("{}", printable_line(note));
  if (arguments.format == "perfetto") {
    write_output(arguments.output,
                 [&](std::ostream& out) { write_perfetto(job, tree, symbols, arguments.range, space_bits, out); });
  } else {
    read_events(job, tree, {arguments.range});
    std::erase_if(job.sites, [&](const Site& site) { return (bit(site.space) & space_bits) == 0; });
    const Figure figure = std::ranges::find(figure_keys, arguments.figure, &FigureKey::name)->figure;
    write_output(arguments.output, [&](std::ostream& out) {
      arguments.format == "pprof" ? write_pprof(job, symbols, out) : write_folded(job, symbols, figure, out);
    });
  }
  say_problems(job);
  for (const std::string& problem : symbols.problems()) say("{}", printable_line(problem));
  return status_after_reading(job);
}

}  // namespace hf::cli

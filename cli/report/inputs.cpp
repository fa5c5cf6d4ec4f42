#include "cli/report/inputs.hpp"

#include <set>

#include "cli/common/failure.hpp"
#include "cli/statistics/files.hpp"
#include "cli/trace/job_peak.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

// A file that cannot be read is given to the latest, whose report says so.
std::vector<std::size_t> runs_of_traces(const std::vector<fs::path>& files) {
  if (files.size() < 2) return {0};
  const Job job = open_job(files);
  const std::vector<std::size_t> known = runs_of(job);
  std::vector<std::size_t> runs(files.size(), std::ranges::max(known));
  for (std::size_t i = 0; i < known.size(); ++i)
    runs[static_cast<std::size_t>(std::ranges::lower_bound(files, job.processes[i].path) - files.begin())] = known[i];
  return runs;
}

void keep_run(const std::string& folder, std::vector<fs::path>& files, const std::vector<std::size_t>& runs,
              RunChoice choice, std::vector<std::string>& notes) {
  const auto count = static_cast<std::int64_t>(std::ranges::max(runs)) + 1;
  const std::int64_t number = choice.number < 0 ? count + 1 + choice.number : choice.number;
  if (number < 1 || number > count)
    throw Failure(usage_status, "{} has {}", printable(folder),
                  count == 1 ? "only one run" : fmt::format("only {} runs", count));
  if (count == 1) return;
  std::vector<fs::path> kept;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (std::cmp_equal(runs[i] + 1, number)) kept.push_back(std::move(files[i]));
  }
  files = std::move(kept);
  notes.push_back(fmt::format("{} has {} runs, and this is {}. --run N chooses another, and --run all adds them up.",
                              folder, count, number == count ? "the latest" : fmt::format("number {}", number)));
}

template <class Iterator>
void add_node_records(const fs::path& folder, std::set<fs::path>& records) {
  std::error_code ignored;
  for (const auto& entry : Iterator(folder, fs::directory_options::skip_permission_denied, ignored)) {
    if (entry.path().extension() == NodeRecord::extension)
      records.insert(fs::absolute(entry.path()).lexically_normal());
  }
}

// A record is of a whole job, so it goes with files that were named only if they are all that their folder has.
void add_records_beside(const std::set<fs::path>& traces, const std::set<fs::path>& folders,
                        std::set<fs::path>& records) {
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    const auto is_left_out = [&](const fs::directory_entry& entry) {
      return entry.path().extension() == trace::extension && !traces.contains(entry.path());
    };
    if (std::none_of(fs::directory_iterator(folder, ignored), fs::directory_iterator(), is_left_out))
      add_node_records<fs::directory_iterator>(folder, records);
  }
}

}  // namespace

std::optional<RunChoice> RunChoice::parse(std::string_view text) {
  text = trim(text);
  if (is_any_of(text, {"all"})) return RunChoice{true};
  if (is_any_of(text, {"latest", "last"})) return RunChoice{};
  if (is_any_of(text, {"previous"})) return RunChoice{false, -2};
  if (is_any_of(text, {"first"})) return RunChoice{false, 1};
  const auto number = parse_number(text);
  if (!number || *number == 0 || *number > INT32_MAX) return std::nullopt;
  return RunChoice{false, static_cast<std::int64_t>(*number)};
}

Inputs find_inputs(const std::vector<std::string>& paths, RunChoice run) {
  Inputs inputs;
  std::set<fs::path> traces, records, folders_of_files;
  for (const std::string& path : paths) {
    std::vector<fs::path> files = {path};
    std::error_code error;
    const bool is_folder = fs::is_directory(path, error);
    if (is_folder) {
      const bool has_traces = !(files = traces_in(path)).empty();
      if (!has_traces) files = statistics_files_in(path);
      if (files.empty()) throw Failure(1, "{} has no statistics files and no traces", printable(path));
      if (!run.is_all)
        keep_run(path, files, has_traces ? runs_of_traces(files) : runs_of_statistics(files), run, inputs.notes);
      if (has_traces) add_node_records<fs::recursive_directory_iterator>(path, records);
    }
    for (const fs::path& file : files) {
      const fs::path whole = fs::absolute(file).lexically_normal();
      // The shell's * has these beside the trace that they belong to.
      const bool is_companion =
          file.extension() == trace::older_extension || file.extension() == trace::unfinished_extension;
      if (is_companion && std::ranges::count(paths, fs::path(file).replace_extension().string()) != 0) continue;
      if (file.extension() == StoredNames::extension) continue;
      if (file.extension() == NodeRecord::extension) {
        records.insert(whole);
      } else if (!TraceFile::looks_like_one(file)) {
        inputs.statistics.push_back(file);
      } else if (traces.insert(whole).second) {
        inputs.traces.push_back(file);
        if (!is_folder) folders_of_files.insert(whole.parent_path());
      }
    }
  }
  if (inputs.traces.empty() && inputs.statistics.empty())
    throw Failure(usage_status, "{} is only a part of a run's traces; name their folder", printable(paths[0]));
  add_records_beside(traces, folders_of_files, records);
  inputs.node_records.assign(records.begin(), records.end());
  return inputs;
}

NamePlaces name_places(const std::vector<fs::path>& traces, const std::vector<std::string>& binaries) {
  std::set<fs::path> folders;
  for (const fs::path& trace : traces) folders.insert(fs::absolute(trace).parent_path());
  for (const std::string& path : binaries) {
    if (std::error_code error; !fs::exists(path, error))
      throw Failure(usage_status, "--binaries {}: {}", printable(path),
                    error ? error.message() : "there is no such folder or file");
  }
  return {{folders.begin(), folders.end()}, {binaries.begin(), binaries.end()}};
}

Job open_traces(Inputs inputs) {
  if (inputs.traces.empty() && inputs.statistics[0].extension() == ".json") {
    throw Failure(1,
                  "{} is not a hugefirst trace; statistics files give only the plain report and --json, and --trace of "
                  "hugefirst run records more",
                  printable(inputs.statistics[0].string()));
  }
  inputs.traces.insert(inputs.traces.end(), inputs.statistics.begin(), inputs.statistics.end());
  Job job = open_job(inputs.traces);
  job.notes = std::move(inputs.notes);
  for (const fs::path& path : inputs.node_records) {
    try {
      attach_node_record(job, read_node_record(path));
    } catch (const Failure& failure) {
      job.unreadable.emplace_back(failure.what());
    }
  }
  return job;
}

}  // namespace hf::cli

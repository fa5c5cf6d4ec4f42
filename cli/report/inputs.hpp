// The files that a report is of.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/trace/job.hpp"
#include "cli/trace/name_sources.hpp"

namespace hf::cli {

// Which of the runs in a folder.
struct RunChoice {
  bool is_all = false;
  std::int64_t number = -1;  // From 1, or back from -1.

  static std::optional<RunChoice> parse(std::string_view text);
};

struct Inputs {
  std::vector<std::filesystem::path> traces, statistics, node_records;
  std::vector<std::string> notes;
};

// A folder's statistics files count only if it has no traces: a JSON report may have been saved beside those.
Inputs find_inputs(const std::vector<std::string>& paths, RunChoice run);

// Throws a Failure if one of the `binaries` is not there.
NamePlaces name_places(const std::vector<std::filesystem::path>& traces, const std::vector<std::string>& binaries);

// Any other file goes to the trace reader too, which says what is wrong with it.
Job open_traces(Inputs inputs);

}  // namespace hf::cli

#include "cli/report/names_command.hpp"

#include <unistd.h>

#include <cstring>

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "cli/report/text.hpp"
#include "os/file.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

// The traces leave about a quarter of their limit free.
bool has_room(const fs::path& folder, std::size_t bytes, std::size_t limit_bytes) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored))
    bytes += entry.is_regular_file(ignored) ? entry.file_size(ignored) : 0;
  return bytes <= limit_bytes;
}

// As private as the traces. Each folder gets a copy, so that it can travel alone.
void write_names(const StoredNames& names, const std::vector<fs::path>& folders, std::size_t limit_bytes) {
  if (names.frames() == 0) return;
  const std::string text = names.text();
  for (const fs::path& folder : folders) {
    if (limit_bytes != unlimited && !has_room(folder, text.size(), limit_bytes)) {
      say("the limit leaves no room for the names of frames; before moving the traces, run hugefirst names on them");
      return;
    }
    const fs::path path =
        folder / fmt::format("{}-{}-{}{}", host_name(), getpid(), std::time(nullptr), StoredNames::extension);
    const os::File file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
    const int error = file.error() != 0 ? file.error() : os::write_all(file.descriptor(), text);
    if (error != 0 && file.error() == 0) os::remove_file(path.c_str());
    if (error != 0) throw Failure(1, "cannot write to {}: {}", printable(path.string()), std::strerror(error));
  }
}

}  // namespace

int store_names(const NamesArguments& arguments) {
  Inputs inputs = find_inputs(arguments.paths, {true});
  const NamePlaces places = name_places(inputs.traces, arguments.binaries);
  CallTree tree;
  Symbols symbols(tree, false, places);
  const Job job = open_traces(std::move(inputs));
  for (const Process& process : job.processes) {
    TraceFile file(process.path);
    for (Replay replay(file, tree); replay.next() != nullptr;) {
    }
  }
  const StoredNames& names = symbols.name_all();
  write_names(names, places.trace_folders, unlimited);
  for (const auto& problems : {job.unreadable, symbols.problems()}) {
    for (const std::string& problem : problems) say("{}", printable_line(problem));
  }
  if (names.frames() == 0) say("there are no new names to store");
  if (names.frames() != 0) say("stored the names of {} frames beside the traces", grouped(names.frames()));
  return job.unreadable.empty() && symbols.problems().empty() ? 0 : 1;
}

void conclude_traces(const NewTraces& traces) {
  NamePlaces places = name_places(traces.files, {});
  places.roots = traces.roots;
  CallTree tree;
  Symbols symbols(tree, false, places);
  Job job = open_job(traces.files, traces.node ? std::vector{*traces.node} : std::vector<NodeRecord>());
  read_events(job, tree);
  std::fputs((overview_text(make_document(job, symbols, {.depth = 2})) + '\n').c_str(), stderr);
  write_names(symbols.name_all(), places.trace_folders, traces.limit_bytes);
}

}  // namespace hf::cli

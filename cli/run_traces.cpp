#include "cli/run_traces.hpp"

#include <unistd.h>

#include <csignal>
#include <set>

#include "cli/failure.hpp"
#include "cli/trace/job.hpp"
#include "core/trace_codec.hpp"

namespace hf::cli {
namespace {

std::uint64_t microseconds_since_1970(std::chrono::system_clock::time_point time) {
  return static_cast<std::uint64_t>(std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch()).count());
}

void append_final_peak(const std::filesystem::path& path, FinalPeak peak) {
  std::array<std::uint8_t, 4 * 8> payload{};
  trace::Output out{payload.data()};
  for (const std::uint64_t number : {peak.bytes, peak.microseconds, peak.huge_bytes}) out.number(number);
  constexpr auto kind = trace::SegmentKind::final_peak;
  const trace::SegmentHeader segment{kind, payload.size(), trace::checksum(kind, payload.size(), payload)};
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  trace::FileHeader header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  file.seekp(static_cast<std::streamoff>(header.length));
  file.write(reinterpret_cast<const char*>(&segment), sizeof segment);
  file.write(reinterpret_cast<const char*>(payload.data()), payload.size()).flush();
  // Only now is it part of the trace.
  header.length += sizeof segment + payload.size();
  file.seekp(0).write(reinterpret_cast<const char*>(&header), sizeof header);
}

}  // namespace

std::vector<std::filesystem::path> traces_of(const Ended& child, std::string_view folder) {
  // Up to the part that differs between processes.
  if (const std::size_t mark = folder.find('%'); mark != std::string_view::npos)
    folder = folder.substr(0, folder.rfind('/', mark) + 1);
  std::array<char, 256> hostname{};
  gethostname(hostname.data(), hostname.size() - 1);
  std::vector<std::filesystem::path> files;
  std::vector<Process> processes;
  try {
    files = traces_in(folder);
    std::erase_if(
        files, [&](const auto& file) { return file.filename().string().find(hostname.data()) == std::string::npos; });
    if (!files.empty()) processes = open_job(files).processes;
  } catch (const std::runtime_error&) {
    return {};
  }
  std::erase_if(processes, [&](const Process& process) {
    return process.identity.start_microseconds < microseconds_since_1970(child.start);
  });
  const auto own = std::ranges::find(processes, static_cast<std::uint64_t>(child.pid),
                                     [](const Process& process) { return process.identity.pid; });
  files.clear();
  for (const Process& process : processes) {
    if (own == processes.end() || !own->identity.rank || process.identity.rank == own->identity.rank)
      files.push_back(process.path);
  }
  return files;
}

// The kernel's figure is the highest of the child and of those that it waited for. It is given to the last process that
// has gone without a word. The report drops it if another process has had as much.
void note_sudden_end(const Ended& child, const std::vector<std::filesystem::path>& traces) {
  if (traces.empty()) return;
  Job job = open_job(traces);
  const Process* sudden = nullptr;
  std::set<std::uint64_t> family = {static_cast<std::uint64_t>(child.pid)};
  for (const Process& process : job.processes) {
    if (!family.contains(process.identity.pid) && !family.contains(process.identity.parent_pid)) continue;
    family.insert(process.identity.pid);
    const bool is_gone = kill(static_cast<pid_t>(process.identity.pid), 0) != 0 && errno == ESRCH;
    if (is_gone && process.ending != Ending::exec && TraceFile(process.path).ending() == Ending::unfinished)
      sudden = &process;
  }
  if (sudden == nullptr) return;
  const bool is_child = std::cmp_equal(sudden->identity.pid, child.pid);
  const auto end = microseconds_since_1970(std::chrono::system_clock::now());
  append_final_peak(sudden->path,
                    is_child ? FinalPeak{child.peak_bytes, saturating_minus(end, sudden->identity.start_microseconds),
                                         child.peak_huge_bytes}
                             : FinalPeak{child.peak_bytes});
}

}  // namespace hf::cli

#include "cli/run/traces.hpp"

#include <unistd.h>

#include <climits>
#include <csignal>
#include <random>

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "cli/launch/preload.hpp"
#include "cli/trace/job.hpp"
#include "core/trace_codec.hpp"
#include "os/syscall.hpp"

namespace hf::cli {
namespace {

void append_final_peak(const std::filesystem::path& path, FinalPeak peak) {
  std::array<std::uint8_t, 5 * 8> payload{};
  trace::Output out{payload.data()};
  for (const std::uint64_t number : {peak.bytes, peak.microseconds, peak.huge_bytes}) out.number(number);
  out.number(peak.wait_status ? static_cast<std::uint64_t>(*peak.wait_status) + 1 : 0);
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

constexpr const char* mark_variable = "HUGEFIRST_TRACE_RUN";

// Of those that could have reached the peak, the one that was nearest.
const Process& likeliest(const std::vector<Process>& processes, std::uint64_t peak_bytes) {
  return *std::ranges::max_element(processes, {}, [&](const Process& process) {
    return std::pair(std::min(whole(process.analysis.reachable_bytes), peak_bytes - peak_bytes / 10),
                     process.analysis.peak_resident_bytes);
  });
}

}  // namespace

// That of an outer command stays in front.
std::string mark_run() {
  const char* const outer = std::getenv(mark_variable);
  std::random_device random;
  const std::string mark = fmt::format("{}{:08x}{:08x}", outer != nullptr ? outer : "", random(), random());
  setenv(mark_variable, mark.c_str(), 1);
  return fmt::format("{}={}", mark_variable, mark);
}

std::filesystem::path common_trace_folder(std::string_view pattern, const Identity& identity) {
  if (pattern.empty()) return {};
  while (has_field(pattern, 'p') || has_field(pattern, 'r'))
    pattern = first(pattern, pattern.rfind('/', pattern.size() - 2) + 1);
  Text<2 * PATH_MAX> expanded;
  expand_path(pattern, identity, expanded);
  return expanded.view();
}

std::vector<std::filesystem::path> marked_traces(const std::filesystem::path& folder) {
  const std::string mark = variable(mark_variable), hostname = host_name();
  std::vector<std::filesystem::path> files;
  if (std::error_code error; std::filesystem::is_directory(folder, error)) files = traces_in(folder);
  std::erase_if(files, [&](const std::filesystem::path& file) {
    try {
      return file.filename().string().find(hostname) == std::string::npos ||
             !TraceFile(file).process().run.starts_with(mark);
    } catch (const Failure&) {
      return true;
    }
  });
  return files;
}

// The kernel's figure is the highest of the child and of those that it waited for. It is given to one that has gone
// without a word, by a signal or by exec. The report drops it if another process has had as much.
void note_sudden_end(const Ended& child, const std::vector<std::filesystem::path>& traces) {
  if (traces.empty()) return;
  Job job = open_job(traces);
  std::erase_if(job.processes, [](const Process& process) {
    const bool is_gone = kill(static_cast<pid_t>(process.identity.pid), 0) != 0 && errno == ESRCH;
    return !is_gone || process.has_final_peak || TraceFile(process.path).ending() != Ending::unfinished;
  });
  if (job.processes.empty()) return;
  if (CallTree tree; job.processes.size() > 1) read_events(job, tree);
  const Process* const highest = &likeliest(job.processes, child.peak_bytes);
  const auto end = os::microseconds_since_1970();
  for (const Process& process : job.processes) {
    const std::uint64_t bytes = &process == highest ? child.peak_bytes : 0;
    if (std::cmp_equal(process.identity.pid, child.pid) && process.ending != Ending::exec) {
      append_final_peak(process.path,
                        {bytes, saturating_minus(end, process.identity.start_microseconds), 0, child.wait_status});
    } else if (bytes != 0) {
      append_final_peak(process.path, {bytes});
    }
  }
}

}  // namespace hf::cli

#include "cli/run/records.hpp"

#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "cli/common/endings.hpp"
#include "cli/common/failure.hpp"
#include "cli/run/results.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::cli {
namespace {

constexpr std::uint64_t least_notable_bytes = 16 * MiB;

std::uint64_t resident_peak_of(const nlohmann::ordered_json& statistics) {
  return statistics.value("resident_peak_bytes", 0UL);
}

// One that was killed in the middle of its first fill may not have been seen to grow.
std::uint64_t possible_peak_of(const nlohmann::ordered_json& statistics) {
  return std::max(resident_peak_of(statistics), statistics["host"].value("peak_bytes", 0UL));
}

void raise_peak(nlohmann::ordered_json& statistics, const HighestSample& seen, std::uint64_t peak_bytes) {
  HighestSample sample;
  if (statistics.contains("huge_bytes_at_peak"))
    sample.take(resident_peak_of(statistics), statistics["huge_bytes_at_peak"]);
  sample.take(seen.resident_bytes, seen.huge_bytes);
  const ResidentPeak peak = sample.at(std::max(peak_bytes, resident_peak_of(statistics)));
  statistics["resident_peak_bytes"] = peak.bytes;
  if (peak.huge_bytes) statistics["huge_bytes_at_peak"] = *peak.huge_bytes;
  if (!peak.huge_bytes) statistics.erase("huge_bytes_at_peak");
}

// While it is held, the process cannot write its last statistics, which earlier ones must not overwrite.
class RecordLock {
 public:
  explicit RecordLock(const std::filesystem::path& record) : file_(record.c_str(), O_RDONLY) {
    flock(file_.descriptor(), LOCK_EX);
  }

 private:
  os::File file_;
};

std::optional<int> noted_wait_status(const std::filesystem::path& record) {
  std::error_code error;
  return parse_number(std::filesystem::read_symlink(record.string() + std::string(ending_extension), error).string());
}

}  // namespace

Records::Records(std::filesystem::path folder, const Identity& identity, NodeWatch& node)
    : folder_(std::move(folder)), identity_(identity), node_(node) {}

std::filesystem::path Records::path_of(std::uint64_t pid) const {
  return folder_ / records_folder / std::to_string(pid);
}

void Records::list() {
  std::map<std::uint64_t, Followed> known = std::exchange(followed_, {});
  os::for_each_name(os::File((folder_ / records_folder).c_str(), O_RDONLY | O_DIRECTORY), [&](std::string_view name) {
    const auto pid = parse_number(name);
    if (!pid) return;
    if (known.contains(*pid)) return void(followed_.insert(known.extract(*pid)));
    if (const auto snapshot = snapshot_of({*pid}))
      followed_[*pid] = {*pid, snapshot->statistics.value("start_ticks", 0UL)};
  });
}

std::optional<Records::Snapshot> Records::snapshot_of(const Followed& process) const {
  const std::string bytes = read_text(path_of(process.pid));
  std::string_view text = after(bytes, page_bytes);
  Snapshot snapshot{std::string(take_until(text, {"\0", 1})), std::string(take_until(text, {"\0", 1})), {}};
  auto& statistics = snapshot.statistics = nlohmann::ordered_json::parse(text, nullptr, false);
  // It may be being written, or have just been removed.
  if (!statistics.is_object()) return std::nullopt;
  const auto record = std::make_unique<ProcessRecord>();
  std::memcpy(static_cast<void*>(record.get()), bytes.data(), sizeof(ProcessRecord));
  for (const Space space : spaces) {
    for (const CounterKey& key : counter_keys) {
      if ((key.spaces & bit(space)) != 0)
        statistics[space_names[space]][key.name] = at_least_zero(record->counts[space][key.counter]);
    }
  }
  raise_peak(statistics, {record->sampled_resident_bytes, record->sampled_huge_bytes}, 0);
  raise_peak(statistics, {process.seen.sampled_resident_bytes, process.seen.sampled_huge_bytes},
             process.seen.peak_bytes);
  statistics["end_unix_microseconds"] =
      std::max(process.seen.unix_microseconds, statistics.value("end_unix_microseconds", 0UL));
  return snapshot;
}

// Returns the file's path, if it has gone to a regular one.
std::string Records::pass_on(const Snapshot& snapshot, const Followed& process, Stage stage, bool may_share) const {
  if (snapshot.pattern.empty()) return "";
  nlohmann::ordered_json statistics = snapshot.statistics;
  if (const NodeRecord* const node = node_.record()) add_node_memory(statistics, *node);
  const std::string program = statistics["program"];
  Author author{program, identity_, process.start_ticks, !may_share || statistics.value("forked", false)};
  author.identity.pid = process.pid;
  author.identity.rank = statistics.value("rank", 0UL);
  author.identity.ranks = statistics.value("ranks", 0UL);
  author.identity.folder = snapshot.starting_folder;
  Text<2 * PATH_MAX> path;
  const Written written = write_statistics(snapshot.pattern, author, stage, statistics.dump(2) + '\n', path);
  if (written.error != 0 && stage == Stage::last)
    say("cannot write statistics to {}: {}", printable(path.view()), std::strerror(written.error));
  return written.error == 0 && written.is_file ? std::string(path.view()) : "";
}

void Records::measure(Followed& process) {
  const ProcessState* const state = process.is_gone ? nullptr : node_.table().find(process.pid);
  process.is_gone = state == nullptr || state->start_ticks != process.start_ticks;
  if (process.is_gone) return;
  ProcessRecord::Seen& seen = process.seen;
  seen.unix_microseconds = os::microseconds_since_1970();
  seen.peak_bytes = std::max(seen.peak_bytes, state->peak_bytes);
  HighestSample sample{seen.sampled_resident_bytes, seen.sampled_huge_bytes};
  const auto now = std::chrono::steady_clock::now();
  const std::uint64_t resident = state->resident_bytes();
  // Growth that has ended may be the peak, so that does not wait for its turn.
  const bool has_settled = resident <= std::exchange(process.resident_bytes, resident);
  const bool is_due = now >= may_measure_at_ || (has_settled && resident > process.measured_bytes + resident / 32);
  if (resident > std::max(sample.resident_bytes + sample.resident_bytes / 32, least_notable_bytes) && is_due &&
      !machine::hides_huge_pages()) {
    const auto cpu_time = os::cpu_time_of_thread();
    if (const auto memory = machine::measure_process(process.pid))
      sample.take(memory->resident_bytes, memory->huge_bytes);
    process.measured_bytes = resident;
    may_measure_at_ = now + 400 * (os::cpu_time_of_thread() - cpu_time);
    std::tie(seen.sampled_resident_bytes, seen.sampled_huge_bytes) =
        std::pair(sample.resident_bytes, sample.huge_bytes);
  }
}

void Records::look() {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  list();
  for (auto& [pid, process] : followed_) {
    measure(process);
    if (process.is_gone) continue;
    const std::uint64_t job_bytes = node_.record() != nullptr ? node_.record()->peak.bytes : 0;
    // For top, which takes the highest of any process.
    if (pid == followed_.begin()->first && job_bytes > process.seen.job_peak_bytes) {
      process.seen.job_peak_bytes = job_bytes;
      const os::File file(path_of(pid).c_str(), O_WRONLY);
      os::call(SYS_pwrite64, file.descriptor(), &process.seen, sizeof process.seen, offsetof(ProcessRecord, seen));
    }
    // The file may be on a shared file system, so a growing process is written seldom, and then once it has settled.
    const std::uint64_t passed = process.passed_on_bytes, rise = saturating_minus(process.seen.peak_bytes, passed);
    const auto pause = rise > std::max(passed / 4, least_notable_bytes) ? (passed == 0 ? 0s : 1s)
                       : rise > passed / 32 && passed != 0              ? 2s
                                                                        : 600s;
    if (now - process.passed_on_at < pause) continue;
    const RecordLock lock(path_of(pid));
    const auto snapshot = snapshot_of(process);
    if (!snapshot) continue;
    pass_on(*snapshot, process, Stage::partial, true);
    process.passed_on_bytes = process.seen.peak_bytes;
    process.passed_on_at = now;
  }
}

// For a peak that no process has owned up to, as when it came before an exec.
void Records::credit_child(const Ended& child) const {
  for (Result& result : read_results(folder_)) {
    if (result.statistics.value("pid", 0L) != child.pid) continue;
    raise_peak(result.statistics, {}, child.peak_bytes);
    write_result(result);
  }
}

std::vector<Records::Loss> Records::conclude(const Ended& child) {
  const int status = child.wait_status;
  const auto is_child = [&](const Followed& process) { return std::cmp_equal(process.pid, child.pid); };
  std::vector<std::pair<const Followed*, Snapshot>> ends;
  list();
  for (auto& [pid, process] : followed_) {
    measure(process);
    if (is_child(process)) process.seen.unix_microseconds = os::microseconds_since_1970();
    auto snapshot = process.is_gone || WIFSIGNALED(status) ? snapshot_of(process) : std::nullopt;
    if (snapshot) ends.emplace_back(&process, std::move(*snapshot));
  }
  std::ranges::sort(ends, {}, [](const auto& each) { return possible_peak_of(each.second.statistics); });

  // The kernel's figure is the highest among the child and those that it waited for, and starts from this process's.
  const auto is_as_high = [&](const Result& result) {
    return resident_peak_of(result.statistics) >= child.peak_bytes - child.peak_bytes / 50;
  };
  if (child.peak_bytes >= least_notable_bytes && std::ranges::none_of(read_results(folder_), is_as_high))
    ends.empty() ? credit_child(child) : raise_peak(ends.back().second.statistics, {}, child.peak_bytes);

  std::vector<Loss> losses;
  for (auto& [process, snapshot] : ends) {
    nlohmann::ordered_json& statistics = snapshot.statistics;
    const auto path = path_of(process->pid);
    const std::optional<int> ending = is_child(*process) ? status : noted_wait_status(path);
    const bool has_exited = ending && WIFEXITED(*ending), is_largest = process == ends.back().first;
    const bool is_out_of_memory = (ending ? is_by_sigkill(*ending) : is_largest && process->is_gone) &&
                                  is_near_a_kill(node_.kills(), statistics.value("end_unix_microseconds", 0UL));
    if (!has_exited && !is_child(*process) && !is_out_of_memory && !(ending && is_sudden_death(*ending)) &&
        process->passed_on_bytes == 0 && resident_peak_of(statistics) < least_notable_bytes) {
      continue;
    }
    const RecordLock lock(path);
    if (std::error_code error; !std::filesystem::exists(path, error)) continue;
    if (has_exited) statistics["ending"] = "exited";
    if (ending && !has_exited) statistics["signal"] = ending_text(*ending);
    if (is_out_of_memory) statistics["out_of_memory"] = true;
    // A file for the whole job goes to the process that it failed by, and not to a helper that it dismissed.
    const std::string users_path = pass_on(snapshot, *process, process->is_gone ? Stage::last : Stage::partial,
                                           is_largest && (status != 0 || is_child(*process)));
    write_result({folder_ / fmt::format("{}-0.json", process->pid), users_path, statistics});
    if (!has_exited)
      losses.push_back({process->pid, statistics["program"], resident_peak_of(statistics), ending, is_out_of_memory});
  }
  return losses;
}

}  // namespace hf::cli

#include "cli/run/drafts.hpp"

#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <fstream>

#include "cli/failure.hpp"
#include "cli/statistics_files.hpp"
#include "cli/timed_run.hpp"
#include "os/machine.hpp"

namespace hf::cli {
namespace {

constexpr std::uint64_t least_notable_bytes = 16 * MiB;

std::uint64_t resident_peak_of(const nlohmann::ordered_json& record) {
  return record.value("resident_peak_bytes", 0UL);
}

// One that was killed in the middle of its first fill may not have been seen to grow.
std::uint64_t possible_peak_of(const nlohmann::ordered_json& record) {
  return std::max(resident_peak_of(record), record["host"].value("peak_bytes", 0UL));
}

void raise_peak(nlohmann::ordered_json& record, const HighestSample& seen, std::uint64_t peak_bytes) {
  HighestSample sample;
  if (record.contains("huge_bytes_at_peak")) sample.take(resident_peak_of(record), record["huge_bytes_at_peak"]);
  sample.take(seen.resident_bytes, seen.huge_bytes);
  const ResidentPeak peak = sample.at(std::max(peak_bytes, resident_peak_of(record)));
  record["resident_peak_bytes"] = peak.bytes;
  if (peak.huge_bytes) record["huge_bytes_at_peak"] = *peak.huge_bytes;
  if (!peak.huge_bytes) record.erase("huge_bytes_at_peak");
}

// While it is held, the process cannot say its last word, which a draft must not overwrite.
class DraftLock {
 public:
  explicit DraftLock(const std::filesystem::path& draft) : file_(draft.c_str(), O_RDONLY) {
    flock(file_.descriptor(), LOCK_EX);
  }

 private:
  os::File file_;
};

}  // namespace

Drafts::Drafts(std::filesystem::path folder, const Identity& identity)
    : folder_(std::move(folder)), identity_(identity), earlier_kills_(machine::out_of_memory_kills()) {}

// Its name ends in -PID-TICKS.json.
Drafts::Followed& Drafts::follow(const std::filesystem::path& draft) {
  const auto [entry, is_new] = followed_.try_emplace(draft);
  Followed& process = entry->second;
  if (!is_new) return process;
  const std::string name = draft.stem();
  const std::string_view before_ticks = first(name, name.rfind('-'));
  process.start_ticks = parse_number(after(name, before_ticks.size() + 1)).value_or(0);
  process.pid = parse_number(after(before_ticks, before_ticks.rfind('-') + 1)).value_or(0);
  return process;
}

std::optional<nlohmann::ordered_json> Drafts::completed(const std::filesystem::path& draft) {
  Followed& process = follow(draft);
  std::ifstream file(draft);
  std::getline(std::getline(file, process.pattern, '\0'), process.starting_folder, '\0');
  auto record = nlohmann::ordered_json::parse(file, nullptr, false);
  // It may be being written, or have just been replaced by the last word.
  if (!record.is_object()) return std::nullopt;
  raise_peak(record, process.sample, process.peak_bytes);
  record["end_unix_microseconds"] = std::max(process.seen_microseconds, record.value("end_unix_microseconds", 0UL));
  return record;
}

void Drafts::pass_on(const nlohmann::ordered_json& record, const Followed& process, Stage stage, bool may_share) const {
  if (process.pattern.empty()) return;
  const std::string program = record["program"];
  Author author{program, identity_, process.start_ticks, !may_share || record.value("forked", false)};
  author.identity.pid = process.pid;
  author.identity.rank = record.value("rank", 0UL);
  author.identity.ranks = record.value("ranks", 0UL);
  author.identity.folder = process.starting_folder;
  Text<2 * PATH_MAX> path;
  const int error = write_statistics(process.pattern, author, stage, record.dump(2) + '\n', path).error;
  if (error != 0 && stage == Stage::last)
    say("cannot write statistics to {}: {}", printable(path.view()), std::strerror(error));
}

void Drafts::measure(Followed& process) {
  using namespace std::chrono_literals;
  process.is_gone = process.is_gone || machine::start_ticks(process.pid) != process.start_ticks;
  if (process.is_gone) return;
  process.seen_microseconds = os::microseconds_since_1970();
  std::array<char, 16 * KiB> buffer;  // Filled by read.
  const machine::Footprint footprint = machine::footprint(buffer, process.pid);
  process.peak_bytes = std::max(process.peak_bytes, footprint.peak_bytes);
  const auto now = std::chrono::steady_clock::now();
  const std::uint64_t known = process.sample.resident_bytes;
  if (footprint.resident_bytes > known + known / 32 ||
      (process.sample.is_reached_by(footprint.resident_bytes) && now - process.measured_at > 60s)) {
    process.measured_at = now;
    if (const auto memory = machine::hides_huge_pages() ? std::nullopt : machine::measure_process(process.pid))
      process.sample.take(memory->resident_bytes, memory->huge_bytes);
  }
}

void Drafts::look() {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  std::error_code error;
  std::erase_if(followed_, [&](const auto& entry) { return !std::filesystem::exists(entry.first, error); });
  for (const auto& draft : std::filesystem::directory_iterator(folder_ / "drafts", error)) {
    Followed& process = follow(draft);
    measure(process);
    // The file may be on a shared file system, so a growing process is written seldom, and then once it has settled.
    const std::uint64_t passed = process.passed_on_bytes, rise = saturating_minus(process.peak_bytes, passed);
    const auto pause = rise > std::max(passed / 4, least_notable_bytes) ? (passed == 0 ? 0s : 1s)
                       : rise > passed / 32 && passed != 0              ? 2s
                                                                        : 600s;
    if (process.is_gone || now - process.passed_on_at < pause) continue;
    const DraftLock lock(draft);
    const auto record = completed(draft);
    if (!record) continue;
    pass_on(*record, process, Stage::draft, true);
    process.passed_on_bytes = process.peak_bytes;
    process.passed_on_at = now;
  }
}

// For a peak that no process has owned up to, as when it came before an exec.
void Drafts::credit_child(const Ended& child) const {
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (!entry.path().filename().string().starts_with(fmt::format("{}-", child.pid))) continue;
    nlohmann::ordered_json record = read_statistics(entry);
    raise_peak(record, {}, child.peak_bytes);
    std::ofstream(entry.path()) << record;
  }
}

std::vector<Drafts::Loss> Drafts::conclude(const Ended& child) {
  const int status = child.wait_status;
  const auto is_child = [&](const Followed& process) { return std::cmp_equal(process.pid, child.pid); };
  std::vector<std::pair<std::filesystem::path, nlohmann::ordered_json>> ends;
  std::error_code error;
  for (const auto& draft : std::filesystem::directory_iterator(folder_ / "drafts", error)) {
    Followed& process = follow(draft);
    measure(process);
    if (is_child(process)) process.seen_microseconds = os::microseconds_since_1970();
    auto record = process.is_gone || is_child(process) || WIFSIGNALED(status) ? completed(draft) : std::nullopt;
    if (record) ends.emplace_back(draft, std::move(*record));
  }
  std::ranges::sort(ends, {}, [](const auto& each) { return possible_peak_of(each.second); });

  // The kernel's figure is the highest among the child and those that it waited for, and starts from this process's.
  const auto is_as_high = [&](const auto& record) {
    return resident_peak_of(record) >= child.peak_bytes - child.peak_bytes / 50;
  };
  if (child.peak_bytes >= least_notable_bytes && std::ranges::none_of(read_finished_statistics(folder_), is_as_high))
    ends.empty() ? credit_child(child) : raise_peak(ends.back().second, {}, child.peak_bytes);

  const bool has_kernel_killed = !ends.empty() && machine::out_of_memory_kills() > earlier_kills_;
  std::vector<Loss> losses;
  for (auto& [draft, record] : ends) {
    const Followed& process = follow(draft);
    const bool is_signalled = is_child(process) && WIFSIGNALED(status), is_largest = &record == &ends.back().second;
    if (!is_signalled && process.passed_on_bytes == 0 && resident_peak_of(record) < least_notable_bytes) continue;
    const DraftLock lock(draft);
    if (!std::filesystem::exists(draft, error)) continue;
    if (is_signalled) record["signal"] = ending_text(status);
    const bool is_out_of_memory = has_kernel_killed && (is_child(process) ? is_signalled && WTERMSIG(status) == SIGKILL
                                                                          : is_largest && process.is_gone);
    if (is_out_of_memory) record["out_of_memory"] = true;
    // A file for the whole job goes to the process that it failed by, and not to a helper that it dismissed.
    pass_on(record, process, process.is_gone || is_child(process) ? Stage::last : Stage::draft,
            is_largest && (status != 0 || is_child(process)));
    std::ofstream(folder_ / draft.filename()) << record;
    losses.push_back({process.pid, record["program"], resident_peak_of(record), is_out_of_memory});
  }
  return losses;
}

}  // namespace hf::cli

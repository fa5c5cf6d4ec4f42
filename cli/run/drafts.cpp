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

}  // namespace

Drafts::Drafts(std::filesystem::path folder, std::string_view pattern, const Identity& identity)
    : folder_(std::move(folder)),
      pattern_(pattern),
      identity_(identity),
      earlier_kills_(machine::out_of_memory_kills()) {}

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
  try {
    nlohmann::ordered_json record = read_statistics(draft);
    const Followed& process = follow(draft);
    raise_peak(record, process.sample, process.peak_bytes);
    return record;
  } catch (const std::runtime_error&) {
    // It is being written, or has just been replaced by the last word.
    return std::nullopt;
  }
}

void Drafts::pass_on(const nlohmann::ordered_json& record, const Followed& process, Stage stage) const {
  if (pattern_.empty()) return;
  const std::string program = record["program"];
  Author author{program, identity_, process.start_ticks, record.value("forked", false)};
  author.identity.pid = process.pid;
  author.identity.rank = record.value("rank", 0UL);
  author.identity.ranks = record.value("ranks", 0UL);
  Text<2 * PATH_MAX> path;
  const int error = write_statistics(pattern_, author, stage, record.dump(2) + '\n', path).error;
  if (error != 0 && stage == Stage::last)
    say("cannot write statistics to {}: {}", printable(path.view()), std::strerror(error));
}

void Drafts::look() {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  std::error_code error;
  std::erase_if(followed_, [&](const auto& entry) { return !std::filesystem::exists(entry.first, error); });
  for (const auto& draft : std::filesystem::directory_iterator(folder_ / "drafts", error)) {
    Followed& process = follow(draft);
    if (process.is_gone || (process.is_gone = machine::start_ticks(process.pid) != process.start_ticks)) continue;
    process.seen_microseconds = os::microseconds_since_1970();
    std::array<char, 16 * KiB> buffer;  // Filled by read.
    const machine::Footprint footprint = machine::footprint(buffer, process.pid);
    process.peak_bytes = std::max(process.peak_bytes, footprint.peak_bytes);
    const std::uint64_t known = process.sample.resident_bytes;
    if (footprint.resident_bytes > known + known / 32 ||
        (process.sample.is_reached_by(footprint.resident_bytes) && now - process.measured_at > 60s)) {
      process.measured_at = now;
      if (const auto memory = machine::hides_huge_pages() ? std::nullopt : machine::measure_process(process.pid))
        process.sample.take(memory->resident_bytes, memory->huge_bytes);
    }
    // The file may be on a shared file system, so a growing process is written seldom, and then once it has settled.
    const std::uint64_t passed = process.passed_on_bytes, rise = saturating_minus(process.peak_bytes, passed);
    const auto pause = rise > std::max(passed / 4, least_notable_bytes) ? 1s
                       : rise > passed / 32 && passed != 0              ? 5s
                                                                        : 600s;
    if (process.passed_on_at == decltype(now){}) process.passed_on_at = now;
    if (pattern_.empty() || now - process.passed_on_at < pause) continue;
    const os::File lock(draft.path().c_str(), O_RDONLY);
    flock(lock.descriptor(), LOCK_EX);
    auto record = completed(draft);
    if (!record) continue;
    (*record)["end_unix_microseconds"] = process.seen_microseconds;
    pass_on(*record, process, Stage::draft);
    process.passed_on_bytes = process.peak_bytes;
    process.passed_on_at = now;
  }
}

std::vector<Drafts::Loss> Drafts::conclude(const Ended& child) {
  std::vector<std::pair<std::filesystem::path, nlohmann::ordered_json>> gone;
  std::error_code error;
  for (const auto& draft : std::filesystem::directory_iterator(folder_ / "drafts", error)) {
    const Followed& process = follow(draft);
    const bool is_child = std::cmp_equal(process.pid, child.pid);
    if (!is_child && machine::start_ticks(process.pid) == process.start_ticks) continue;
    auto record = completed(draft);
    if (!record) continue;
    auto& end = (*record)["end_unix_microseconds"];
    end = is_child ? os::microseconds_since_1970() : std::max(process.seen_microseconds, end.get<std::uint64_t>());
    gone.emplace_back(draft, std::move(*record));
  }
  if (gone.empty()) return {};

  // The kernel's figure is the highest among the child and those that it waited for.
  std::ranges::sort(gone, {}, [](const auto& each) { return possible_peak_of(each.second); });
  const auto is_as_high = [&](const auto& record) {
    return resident_peak_of(record) >= child.peak_bytes - child.peak_bytes / 50;
  };
  if (std::ranges::none_of(read_finished_statistics(folder_), is_as_high))
    raise_peak(gone.back().second, {}, child.peak_bytes);

  const bool has_kernel_killed = machine::out_of_memory_kills() > earlier_kills_;
  const int status = child.wait_status;
  std::vector<Loss> losses;
  for (auto& [draft, record] : gone) {
    const Followed& process = follow(draft);
    const bool is_child = std::cmp_equal(process.pid, child.pid);
    if (!(is_child && WIFSIGNALED(status)) && process.passed_on_bytes == 0 &&
        resident_peak_of(record) < least_notable_bytes)
      continue;
    if (is_child && WIFSIGNALED(status)) record["signal"] = ending_text(status);
    const bool is_out_of_memory = has_kernel_killed && (is_child ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL
                                                                 : &record == &gone.back().second);
    if (is_out_of_memory) record["out_of_memory"] = true;
    pass_on(record, process, Stage::last);
    std::ofstream(folder_ / draft.filename()) << record;
    losses.push_back({process.pid, record["program"], resident_peak_of(record), is_out_of_memory});
  }
  return losses;
}

}  // namespace hf::cli

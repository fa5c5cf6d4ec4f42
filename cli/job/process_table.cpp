#include "cli/job/process_table.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>

#include "core/size.hpp"
#include "os/file.hpp"

namespace hf::cli {
namespace {

// In the flags of /proc/PID/stat.
constexpr std::uint64_t is_exiting_flag = 0x4, has_no_exec_flag = 0x40;

std::vector<std::uint64_t> numbers_in_folder(const std::string& path) {
  std::vector<std::uint64_t> numbers;
  os::for_each_name(os::File(path.c_str(), O_RDONLY | O_DIRECTORY), [&](std::string_view name) {
    if (const auto number = parse_number(name)) numbers.push_back(*number);
  });
  return numbers;
}

std::uint64_t stat_number(std::string_view line, int field) {
  return parse_number(stat_field(line, field)).value_or(0);
}

}  // namespace

std::string read_text(const std::string& path) {
  const os::File file(path.c_str(), O_RDONLY);
  std::string text;
  std::array<char, 16 * KiB> part;  // Filled by read.
  for (ssize_t got = 0; (got = read(file.descriptor(), part.data(), part.size())) > 0;)
    text.append(part.data(), static_cast<std::size_t>(got));
  return text;
}

std::uint64_t field_in(std::string_view lines, std::string_view name) {
  for (std::size_t at = lines.find(name); at != std::string_view::npos; at = lines.find(name, at + 1)) {
    std::string_view rest = after(lines, at + name.size());
    if ((at == 0 || lines[at - 1] == '\n') && (rest.starts_with(':') || rest.starts_with(' ')))
      return parse_size(after(take_until(rest, "\n"), 1)).value_or(0);
  }
  return 0;
}

std::uint64_t last_in_status(std::uint64_t pid, std::string_view key) {
  const std::string status = read_text(fmt::format("/proc/{}/status", pid));
  std::string_view line = after(status, status.find(fmt::format("\n{}:", key)));
  line = first(line, line.find('\n', 1));
  return parse_number(after(line, line.rfind('\t') + 1)).value_or(0);
}

void ProcessTable::begin_look() {
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.look != look_; });
  ++look_;
}

const ProcessState* ProcessTable::find(std::uint64_t pid) {
  Entry& entry = entries_[pid];
  if (std::exchange(entry.look, look_) != look_) entry.is_alive = read(pid, entry);
  return entry.is_alive ? &entry.state : nullptr;
}

// The status takes three times as long as the stat, so it is read only for a process that has changed.
bool ProcessTable::read(std::uint64_t pid, Entry& entry) const {
  ProcessState& state = entry.state;
  state.folder = fmt::format("/proc/{}/", pid);
  std::array<char, KiB> buffer;  // Filled by the call.
  const os::File file((state.folder + "stat").c_str(), O_RDONLY);
  const std::string_view line(
      buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(::read(file.descriptor(), buffer.data(), KiB), 0)));
  const std::uint64_t flags = stat_number(line, 9), faults = stat_number(line, 10) + stat_number(line, 12);
  const bool has_lost_main_thread = (flags & is_exiting_flag) != 0;
  if (line.empty() || (has_lost_main_thread && stat_number(line, 20) <= 1)) return false;
  if (has_lost_main_thread) {
    const auto threads = numbers_in_folder(state.folder + "task");
    if (threads.size() < 2) return false;
    state.folder += fmt::format("task/{}/", threads[1]);
  }
  const std::uint64_t ticks = stat_number(line, 22), pages = stat_number(line, 24);
  const bool is_same = entry.is_alive && state.start_ticks == ticks && state.faults == faults &&
                       entry.resident_pages == pages && !has_lost_main_thread;
  state.pid = pid;
  state.parent_pid = stat_number(line, 4);
  state.start_ticks = ticks;
  state.faults = faults;
  state.is_forked = (flags & has_no_exec_flag) != 0;
  state.program = after(first(line, line.rfind(')')), line.find('(') + 1);
  entry.resident_pages = pages;
  if (is_same) return true;
  const std::string status = read_text(state.folder + "status");
  state.anonymous_bytes = field_in(status, "RssAnon");
  state.file_bytes = field_in(status, "RssFile");
  state.shared_bytes = field_in(status, "RssShmem");
  state.hugetlb_bytes = field_in(status, "HugetlbPages");
  state.page_table_bytes = field_in(status, "VmPTE");
  state.peak_bytes = field_in(status, "VmHWM") + state.hugetlb_bytes;
  // A sandbox such as gVisor gives only the sum.
  if (state.anonymous_bytes + state.file_bytes == 0) state.anonymous_bytes = field_in(status, "VmRSS");
  if (!entry.first_peak_bytes) entry.first_peak_bytes = state.peak_bytes;
  if (ignores_earlier_peaks_ && state.peak_bytes <= *entry.first_peak_bytes) state.peak_bytes = state.resident_bytes();
  return state.resident_bytes() != 0;
}

std::vector<std::uint64_t> all_pids() { return numbers_in_folder("/proc"); }

std::uint64_t microseconds_at_tick(std::uint64_t ticks) {
  timespec since_boot{};
  clock_gettime(CLOCK_BOOTTIME, &since_boot);
  const auto now = static_cast<std::uint64_t>(since_boot.tv_sec * 1'000'000 + since_boot.tv_nsec / 1000);
  return os::microseconds_since_1970() - now + ticks * (1'000'000 / static_cast<std::uint64_t>(sysconf(_SC_CLK_TCK)));
}

}  // namespace hf::cli

#include "cli/top/top.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "cli/common/failure.hpp"
#include "cli/common/table.hpp"
#include "cli/top/prometheus.hpp"
#include "os/ledger.hpp"

namespace hf::cli {
namespace {

winsize window_size() {
  winsize window{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 3 ? window : winsize{24, 200, 0, 0};
}

std::string percent_text(std::optional<double> share) {
  return share ? fmt::format("{:.0f}%", std::floor(100 * *share)) : "-";
}

std::string name_of(const LiveProcess& process) {
  return printable(process.program) + (process.rank ? fmt::format(" [{}]", *process.rank) : "");
}

std::string resident_table(const LiveNode& node, const std::vector<LiveProcess>& processes) {
  std::vector<Row> rows = {{"pid", "program", "resident peak", "huge at peak", "resident now"}};
  const auto add = [&](std::string pid, std::string name, const ResidentPeak& peak, std::uint64_t bytes) {
    rows.push_back(
        {std::move(pid), std::move(name), bytes_text(peak.bytes),
         peak.huge_bytes && peak.bytes != 0 ? fmt::format("{}%", percent(*peak.huge_bytes, peak.bytes)) : "-",
         bytes_text(bytes)});
  };
  if (node.bytes != 0) add("", "this node", {node.peak_bytes}, node.bytes);
  for (const LiveProcess& process : processes)
    add(std::to_string(process.pid), name_of(process), process.peak, process.resident_bytes);
  const std::string shared =
      node.shared_bytes < MiB
          ? ""
          : fmt::format(
                "  The node's figure counts each page once. It has {} of shared memory, {}% of it on huge pages.\n",
                bytes_text(node.shared_bytes), percent(node.shared_huge_bytes, node.shared_bytes));
  return processes.empty() ? "" : table_text(rows, 2) + shared + '\n';
}

std::string live_table(const std::vector<LiveProcess>& processes) {
  if (processes.empty())
    return "No process that you may read has live statistics on. Start one with HUGEFIRST_LIVE=1, or hugefirst run "
           "--live.\n";
  std::vector<Row> rows = {{"pid", "program", "space", "policy", "live", "peak", "huge now", "fall-backs", "failures",
                            "cache hits", "budget"}};
  for (const LiveProcess& process : processes) {
    for (const Space space : spaces) {
      const LiveSpace& own = process.spaces[space];
      if (!is_worth_showing(space, own.counts)) continue;
      const std::string name = name_of(process);
      rows.push_back({space == Space::host ? std::to_string(process.pid) : "", space == Space::host ? name : "",
                      std::string(space_names[space]), own.policy, bytes_text(own.counts[Counter::live_bytes]),
                      bytes_text(own.counts[Counter::peak_bytes]), percent_text(own.huge_share),
                      grouped(own.counts[Counter::fallbacks]), grouped(own.counts[Counter::failures]),
                      grouped(own.counts[Counter::cache_hits]),
                      own.budget_limit_bytes != 0 ? fmt::format("{} of {}", bytes_text(own.budget_used_bytes),
                                                                bytes_text(own.budget_limit_bytes))
                                                  : "-"});
    }
    if (process.mapped_peak_bytes >= huge_page_bytes) {
      rows.push_back({"", "", "mapped", "auto", bytes_text(process.mapped_bytes), bytes_text(process.mapped_peak_bytes),
                      percent_text(process.mapped_huge_share), "-", "-", "-", "-"});
    }
  }
  // A narrow terminal does without the failures, the peak and the policy.
  std::string text = table_text(rows, 4);
  for (const long column : {8, 5, 3}) {
    if (text.find('\n') <= window_size().ws_col) break;
    for (Row& row : rows) row.erase(row.begin() + column);
    text = table_text(rows, column == 3 ? 3 : 4);
  }
  return text;
}

std::string groups_table() {
  Text<ledger::max_path_bytes> folder;
  if (ledger::find_folder(folder, ledger::IfMissing::fail) != 0) return "";
  std::vector<Row> rows;
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(folder.c_str(), ignored)) {
    const auto group = ledger::look(file.path().c_str());
    const std::string name = file.path().filename();
    if (!group || group->members == 0 || name.size() <= ledger::gpu_id_digits + 1) continue;
    rows.push_back({printable(after(name, ledger::gpu_id_digits + 1)), printable(first(name, 8)),
                    grouped(group->members), bytes_text(group->cached_bytes), bytes_text(group->used_bytes),
                    group->limit_bytes != unlimited ? bytes_text(group->limit_bytes) : "-"});
  }
  if (rows.empty()) return "";
  std::ranges::sort(rows);
  rows.insert(rows.begin(), {"device group", "GPU", "processes", "cached", "held", "limit"});
  return '\n' + table_text(rows, 2);
}

void draw_screen(std::string_view table, std::size_t processes) {
  const std::size_t height = window_size().ws_row;
  // Lines that are too long are cut, not wrapped.
  std::string screen = fmt::format("\033[H\033[?7lhugefirst top: {} {}, the largest first. Ctrl-C ends it.\033[K\n",
                                   processes, processes == 1 ? "process" : "processes");
  for (std::size_t line = 2; line < height && !table.empty(); ++line)
    screen += fmt::format("{}\033[K\n", take_until(table, "\n"));
  fmt::print("{}\033[?7h\033[J", screen);
}

// A collector never sees half a file.
void replace_file(const std::string& path, const std::string& text) {
  std::error_code error;
  const auto kind = std::filesystem::symlink_status(path, error).type();
  const bool is_replaced = kind == std::filesystem::file_type::regular || kind == std::filesystem::file_type::not_found;
  const std::string written = is_replaced ? fmt::format("{}.{}.part", path, getpid()) : path;
  if ((std::ofstream(written) << text).flush() && (!is_replaced || std::rename(written.c_str(), path.c_str()) == 0))
    return;
  const int cause = errno;
  if (is_replaced) unlink(written.c_str());
  throw Failure(1, "cannot write to {}: {}", printable(path), std::strerror(cause));
}

}  // namespace

int top(const TopArguments& arguments) {
  const bool is_file = !arguments.output.empty() && arguments.output != "-";
  const bool is_screen = !arguments.is_once && !arguments.is_prometheus && !is_file && isatty(STDOUT_FILENO) != 0;
  for (LiveSampler sampler;;) {
    const std::vector<LiveProcess> processes = find_live_processes();
    const LiveNode node = sampler.look(processes);
    const std::string text = arguments.is_prometheus
                                 ? prometheus_text(node, processes)
                                 : resident_table(node, processes) + live_table(processes) + groups_table();
    if (is_file) replace_file(arguments.output, text);
    if (is_screen) draw_screen(text, processes.size());
    if (!is_file && !is_screen) fmt::print("{}", text);
    if (std::fflush(stdout) != 0) throw Failure(1, "cannot write to standard output: {}", std::strerror(errno));
    if (arguments.is_once || (!is_screen && !arguments.interval)) return 0;
    std::this_thread::sleep_for(arguments.interval.value_or(std::chrono::seconds(2)));
  }
}

}  // namespace hf::cli

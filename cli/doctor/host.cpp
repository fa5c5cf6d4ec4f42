#include <gnu/libc-version.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <fstream>
#include <sstream>

#include "cli/doctor/doctor.hpp"
#include "cli/doctor/findings.hpp"
#include "cli/failure.hpp"
#include "cli/timed_run.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t trial_bytes = 32 * MiB;
constexpr std::string_view thp_folder = "/sys/kernel/mm/transparent_hugepage/";

// The first line, or the choice in brackets.
std::string setting_in(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  const std::size_t start = line.find('[') + 1;
  return line.substr(start, line.find(']') - start);
}

std::uint64_t number_at(const std::string& path) { return parse_number(setting_in(path)).value_or(0); }

std::string command_to_set(const std::string& path, std::string_view value) {
  return fmt::format("echo {} | sudo tee {}", value, path);
}

void examine_kernel(Findings& findings) {
  utsname system{};
  uname(&system);
  const bool can_populate = os::knows_advice(os::advice_populate_write),
             can_collapse = os::knows_advice(os::advice_collapse);
  const bool can_scan = machine::measure(&system, sizeof system).has_value();
  findings.document["host"] = {{"hostname", system.nodename},
                               {"kernel", system.release},
                               {"glibc", gnu_get_libc_version()},
                               {"page_bytes", sysconf(_SC_PAGESIZE)},
                               {"huge_page_bytes", number_at(fmt::format("{}hpage_pmd_size", thp_folder))},
                               {"has_populate_write", can_populate},
                               {"has_collapse", can_collapse},
                               {"has_pagemap_scan", can_scan}};
  std::string finding = fmt::format("Linux {}, glibc {}", system.release, gnu_get_libc_version());
  if (!can_populate) finding += "; auto faults ahead from Linux 5.14";
  if (!can_collapse) finding += "; pinned blocks get transparent huge pages from 6.1";
  if (!can_scan) finding += "; summaries measure the huge share from 6.7";
  findings.add("kernel", can_populate && can_collapse && can_scan ? Health::ok : Health::note, finding);
}

void examine_thp(Findings& findings) {
  const std::string path = machine::thp_mode_path();
  const std::string mode = setting_in(path), defrag_path = fmt::format("{}defrag", thp_folder),
                    defrag = setting_in(defrag_path);
  findings.document["host"].update({{"thp_mode", mode}, {"thp_defrag", defrag}});
  if (mode.empty())
    return findings.add("huge pages", Health::note,
                        "their mode cannot be read: the kernel lacks them, or /sys is not mounted");
  if (mode == "never")
    return findings.add("huge pages", Health::problem, "transparent huge pages are off",
                        command_to_set(path, "madvise"));
  if (prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L) == 1) {
    return findings.add("huge pages", Health::problem,
                        "a parent of this process has turned them off with prctl, for all that it starts",
                        "systemd-run --user --pty --same-dir \"$SHELL\"");
  }
  const bool compacts = defrag != "never" && defrag != "defer";
  findings.add("huge pages", compacts ? Health::ok : Health::note,
               fmt::format("transparent, mode {}, defrag {}{}", mode, defrag,
                           compacts ? "" : ": once memory is in pieces, blocks fall back"),
               command_to_set(defrag_path, "madvise"));
}

void try_allocating(Findings& findings) {
  findings.document["host"]["trial"] = nullptr;
  Variables variables;
  try {
    variables = preload_variables();
  } catch (const Failure& failure) {
    return findings.add("library", Health::problem, failure.what(), "cmake --install build --prefix ~/.local");
  }
  for (const char* const name :
       {"POLICY", "HOST_POLICY", "THRESHOLD", "RULES", "HOOKS", "HOST_LIMIT", "STATS", "TRACE", "RUN_FOLDER"}) {
    variables.emplace_back(fmt::format("{}{}", option_prefix, name), "");
  }
  const TimedRun run = run_timed({std::filesystem::read_symlink("/proc/self/exe"), std::string(trial_argument)},
                                 variables, Deadline::clock::now() + std::chrono::seconds(30));
  std::uint64_t huge_bytes = 0, microseconds = 0;
  if (!(std::istringstream(run.last_output) >> huge_bytes >> microseconds)) {
    return findings.add(
        "library", Health::problem,
        fmt::format("a trial under it ended with {}: {}", ending_text(run.wait_status), trim(run.last_errors)),
        "ldd -r " + shell_word(find_library().string()));
  }
  huge_bytes = std::min(huge_bytes, trial_bytes);
  findings.document["host"]["trial"] = {{"library", find_library().string()},
                                        {"bytes", trial_bytes},
                                        {"huge_bytes", huge_bytes},
                                        {"microseconds", microseconds}};
  findings.add("library", Health::ok, find_library().string());
  findings.add("trial",
               huge_bytes == trial_bytes ? Health::ok
               : huge_bytes != 0         ? Health::note
                                         : Health::problem,
               fmt::format("malloc of {} got {}% huge pages, and took {:.1f} ms to fill", bytes_text(trial_bytes),
                           huge_bytes * 100 / trial_bytes, static_cast<double>(microseconds) / 1000),
               machine::thp_enabled() ? command_to_set("/proc/sys/vm/compact_memory", "1") : "");
}

void examine_pools(Findings& findings, std::size_t buffer_bytes) {
  auto& pools = findings.document["host"]["hugetlb_pools"] = nlohmann::ordered_json::array();
  std::string others;
  std::uint64_t own_pages = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/kernel/mm/hugepages", error)) {
    const std::uint64_t size =
        parse_size(after(entry.path().filename().string(), std::strlen("hugepages-"))).value_or(0);
    const std::uint64_t total = number_at(entry.path() / "nr_hugepages"),
                        free = number_at(entry.path() / "free_hugepages");
    pools.push_back({{"page_bytes", size}, {"pages", total}, {"free_pages", free}});
    if (size == huge_page_bytes) own_pages = total;
    if (size != huge_page_bytes && total != 0)
      others += fmt::format("; {} pages of {}, which hugefirst does not use", total, bytes_text(size));
  }
  const std::size_t spare = machine::spare_hugetlb_bytes();
  // The pool's pages are lost to everything else.
  buffer_bytes = std::min(buffer_bytes, round_down(machine::memory_bytes() / 2, huge_page_bytes));
  findings.add(
      "hugetlb", spare >= buffer_bytes ? Health::ok : Health::note,
      fmt::format("{} to spare in 2 MiB pages{}{}", bytes_text(spare),
                  spare >= buffer_bytes ? "" : "; only HUGEFIRST_PAGES=hugetlb needs them", others),
      command_to_set("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
                     std::to_string(own_pages + round_up(saturating_minus(buffer_bytes, spare), huge_page_bytes) /
                                                    huge_page_bytes)));
}

void examine_limits(Findings& findings, std::size_t buffer_bytes) {
  struct sysinfo system {};
  sysinfo(&system);
  const std::uint64_t ram = system.totalram * system.mem_unit, allowed = machine::memory_bytes();
  const std::size_t hugetlb_limit = machine::cgroup_limit("hugetlb", "hugetlb.2MB.max", "hugetlb.2MB.limit_in_bytes");
  rlimit locked{}, address_space{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  getrlimit(RLIMIT_AS, &address_space);
  const auto or_null = [](std::uint64_t bytes, std::uint64_t none) {
    return bytes < none ? nlohmann::ordered_json(bytes) : nlohmann::ordered_json();
  };
  findings.document["host"].update({{"ram_bytes", ram},
                                    {"cgroup_limit_bytes", or_null(allowed, ram)},
                                    {"cgroup_hugetlb_limit_bytes", or_null(hugetlb_limit, ram)},
                                    {"locked_limit_bytes", or_null(locked.rlim_cur, RLIM_INFINITY)},
                                    {"hard_locked_limit_bytes", or_null(locked.rlim_max, RLIM_INFINITY)},
                                    {"address_space_limit_bytes", or_null(address_space.rlim_cur, RLIM_INFINITY)}});
  findings.add(
      "memory", buffer_bytes <= allowed ? Health::ok : Health::problem,
      fmt::format("{}{} of RAM; {}{}", buffer_bytes <= allowed ? "" : "the buffer does not fit: ", bytes_text(ram),
                  allowed < ram ? "the cgroup allows " + bytes_text(allowed) : "no cgroup limit",
                  hugetlb_limit < ram
                      ? fmt::format("; the cgroup allows {} of hugetlb pages", bytes_text(hugetlb_limit))
                      : ""));
  findings.add(
      "locked memory", locked.rlim_cur >= buffer_bytes ? Health::ok : Health::note,
      locked.rlim_cur == RLIM_INFINITY
          ? "unlimited"
          : fmt::format("{} at most, which bounds HUGEFIRST_SETTLE=lock and RDMA", bytes_text(locked.rlim_cur)),
      locked.rlim_max >= buffer_bytes ? "ulimit -l \"$(ulimit -Hl)\"" : "sudo prlimit --pid $$ --memlock=unlimited");
  if (address_space.rlim_cur != RLIM_INFINITY) {
    findings.add("address space", Health::note,
                 fmt::format("limited to {}; large blocks take whole 2 MiB of it", bytes_text(address_space.rlim_cur)),
                 "sudo prlimit --pid $$ --as=unlimited");
  }
}

}  // namespace

int make_trial_allocation() {
  if (dlsym(RTLD_DEFAULT, "hugefirst_version") == nullptr) throw Failure(1, "the loader did not preload it");
  const std::size_t before = machine::measure_process().value_or(machine::Residency{}).huge_bytes;
  const auto start = std::chrono::steady_clock::now();
  void* const block = std::malloc(trial_bytes);
  if (block == nullptr) throw Failure(1, "malloc failed");
  explicit_bzero(block, trial_bytes);
  const auto time = std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
  fmt::print("{} {}\n", saturating_minus(machine::measure_process().value_or(machine::Residency{}).huge_bytes, before),
             time.count());
  std::free(block);
  return 0;
}

void examine_host(Findings& findings, std::size_t buffer_bytes) {
  examine_kernel(findings);
  examine_thp(findings);
  try_allocating(findings);
  examine_pools(findings, buffer_bytes);
  examine_limits(findings, buffer_bytes);
}

}  // namespace hf::cli

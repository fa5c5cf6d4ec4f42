#include <gnu/libc-version.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <fstream>
#include <sstream>

#include "cli/common/failure.hpp"
#include "cli/doctor/doctor.hpp"
#include "cli/doctor/findings.hpp"
#include "cli/launch/timed_run.hpp"
#include "os/libc.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"

namespace hf::cli {
namespace {

constexpr std::string_view thp_folder = "/sys/kernel/mm/transparent_hugepage/";

std::size_t trial_size() { return std::max(32 * MiB, machine::thp_page_bytes()); }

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

struct LaterCall {
  const char* key;
  bool is_there;
  std::string_view name, release, feature;
};

bool can_move_and_keep() {
  void* const page = os::map_table(page_bytes);
  const long moved = os::call(SYS_mremap, page, page_bytes, page_bytes, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0L);
  if (moved > 0) os::unmap(to_pointer(static_cast<std::uintptr_t>(moved)), page_bytes);
  os::unmap(page, page_bytes);
  return moved > 0;
}

void examine_kernel(Findings& findings) {
  utsname system{};
  uname(&system);
  findings.document["host"] = {
      {"hostname", system.nodename},    {"kernel", system.release},
      {"architecture", system.machine}, {"glibc", gnu_get_libc_version()},
      {"page_bytes", page_bytes},       {"huge_page_bytes", number_at(fmt::format("{}hpage_pmd_size", thp_folder))}};
  findings.add("kernel", Health::ok,
               fmt::format("Linux {} on {} with {} pages, glibc {}", system.release, system.machine,
                           bytes_text(page_bytes), gnu_get_libc_version()));
  // Each is asked for something that changes nothing, and is refused in another way if it is unknown.
  const std::array calls = {
      LaterCall{"has_dontunmap", can_move_and_keep(), "MREMAP_DONTUNMAP", "5.7",
                "auto copies a sparse block that realloc moves"},
      LaterCall{"has_close_range", os::call(SYS_close_range, UINT_MAX, UINT_MAX, 0) == 0, "close_range", "5.9",
                "the background thread takes longer to start"},
      LaterCall{"has_populate_write", os::knows_advice(os::advice_populate_write), "MADV_POPULATE_WRITE", "5.14",
                "MAP_POPULATE gets no huge pages, and a cgroup's hugetlb limit kills where it would cause a fall-back"},
      LaterCall{"has_collapse", !machine::ignores_advice() && os::knows_advice(os::advice_collapse), "MADV_COLLAPSE",
                "6.1", "pinned blocks need hugetlb pages, and auto leaves filled normal pages to the kernel"},
      LaterCall{"has_pagemap_scan", machine::measure(machine::open_pagemap(), &system, sizeof system).has_value(),
                "PAGEMAP_SCAN", "6.7", "the huge share of single blocks is not measured"},
      LaterCall{"splitting_frees_zeros", machine::splitting_frees_zeros(), "splitting that frees a huge page's zeros",
                "6.12", "auto cannot take back a huge page that turns out to be little used"}};
  for (const LaterCall& call : calls) {
    findings.document["host"][call.key] = call.is_there;
    if (!call.is_there)
      findings.add("kernel", Health::note, fmt::format("no {} (Linux {}): {}", call.name, call.release, call.feature));
  }
}

// Where normal pages are larger than 4 KiB.
void examine_granules(Findings& findings) {
  if (page_table_span_bytes() == huge_page_bytes || machine::thp_enabled()) return;
  const bool is_offered = machine::offers_thp_of(huge_page_bytes);
  findings.add("huge pages", Health::note,
               fmt::format("only blocks of {} or more get any; {}", bytes_text(page_table_span_bytes()),
                           is_offered ? "the 2 MiB size is off" : "Linux 6.8 adds a size of 2 MiB"),
               is_offered ? command_to_set(fmt::format("{}hugepages-2048kB/enabled", thp_folder), "madvise") : "");
}

void examine_thp(Findings& findings) {
  const std::string path =
      machine::thp_mode_path(machine::thp_enabled() ? huge_page_bytes : page_table_span_bytes()).c_str();
  const std::string mode = setting_in(path), defrag_path = fmt::format("{}defrag", thp_folder),
                    defrag = setting_in(defrag_path);
  findings.document["host"].update({{"thp_mode", mode}, {"thp_defrag", defrag}});
  if (machine::ignores_advice()) {
    return findings.add(
        "huge pages", Health::problem,
        "this sandbox accepts advice on huge pages and ignores it, as gVisor does; tracing and limits still work");
  }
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
  examine_granules(findings);
}

void try_allocating(Findings& findings) {
  const std::size_t trial_bytes = trial_size();
  findings.document["host"]["trial"] = nullptr;
  Variables variables;
  try {
    variables = preload_variables();
  } catch (const Failure& failure) {
    return findings.add("library", Health::problem, failure.what(), "cmake --install build --prefix ~/.local");
  }
  for (const char* const name :
       {"POLICY", "THRESHOLD", "RULES", "HOOKS", "HOST_LIMIT", "STATS", "TRACE", "RUN_FOLDER", "ENABLED"}) {
    variables.emplace_back(fmt::format("{}{}", option_prefix, name), "");
  }
  // This policy asks for huge pages at once, so the trial shows what the kernel gives.
  variables.emplace_back("HUGEFIRST_HOST_POLICY", "huge_first");
  variables.emplace_back("HUGEFIRST_CONFIG", "none");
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

std::string pool_file(std::size_t page_size) {
  return fmt::format("/sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages", page_size / KiB);
}

void examine_pool(Findings& findings, std::size_t page_size, std::size_t buffer_bytes, const std::string& remark) {
  const std::size_t spare = machine::spare_hugetlb_bytes(page_size);
  // The pool's pages are lost to everything else.
  buffer_bytes = std::max(page_size, std::min(buffer_bytes, round_down(machine::memory_bytes() / 2, page_size)));
  const std::size_t pages =
      number_at(pool_file(page_size)) + round_up(saturating_minus(buffer_bytes, spare), page_size) / page_size;
  const bool is_gigantic = page_size == GiB, is_enough = spare >= buffer_bytes;
  findings.add(
      is_gigantic ? "1 GiB pages" : "hugetlb", is_enough ? Health::ok : Health::note,
      fmt::format("{} to spare in {} pages{}{}", bytes_text(spare), is_gigantic ? "1 GiB" : "2 MiB",
                  is_enough     ? ""
                  : is_gigantic ? "; only HUGEFIRST_PAGES=1G needs them"
                                : "; only HUGEFIRST_PAGES=hugetlb needs them",
                  remark),
      command_to_set(pool_file(page_size), std::to_string(pages)) +
          (is_gigantic ? fmt::format("  # or, more surely, boot with hugepagesz=1G hugepages={}", pages) : ""));
}

void examine_pools(Findings& findings, std::size_t buffer_bytes) {
  auto& pools = findings.document["host"]["hugetlb_pools"] = nlohmann::ordered_json::array();
  std::string others;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/kernel/mm/hugepages", error)) {
    const std::uint64_t size =
        parse_size(after(entry.path().filename().string(), std::strlen("hugepages-"))).value_or(0);
    const std::uint64_t total = number_at(entry.path() / "nr_hugepages"),
                        free = number_at(entry.path() / "free_hugepages");
    pools.push_back({{"page_bytes", size}, {"pages", total}, {"free_pages", free}});
    if (size != huge_page_bytes && size != GiB && total != 0)
      others += fmt::format("; {} pages of {}, which hugefirst does not use", total, bytes_text(size));
  }
  examine_pool(findings, huge_page_bytes, buffer_bytes, others);
  if (std::filesystem::exists(pool_file(GiB), error)) return examine_pool(findings, GiB, buffer_bytes, "");
  findings.add("1 GiB pages", Health::note, "this kernel or processor has none");
}

void examine_nodes(Findings& findings) {
  const numa::Set nodes = numa::parse_list(setting_in("/sys/devices/system/node/has_memory"));
  findings.document["host"]["numa_nodes"] = std::max<std::size_t>(nodes.count(), 1);
  if (nodes.count() < 2) return;
  numa::note_starting_cpus();
  if (os::call(SYS_get_mempolicy, nullptr, nullptr, 0L, nullptr, 0L) != 0) {
    return findings.add("NUMA", Health::note,
                        fmt::format("{} nodes, but a sandbox forbids placing pages, as numa= does", nodes.count()),
                        "docker run --cap-add SYS_NICE ...");
  }
  findings.add("NUMA", numa::is_spread() ? Health::note : Health::ok,
               fmt::format("{} nodes; {}", nodes.count(),
                           numa::is_spread() ? "auto gives more huge pages to a process that is bound to one"
                                             : "this process is bound to one"),
               "numactl --cpunodebind=0 PROGRAM");
}

void examine_limits(Findings& findings, std::size_t buffer_bytes) {
  struct sysinfo system {};
  sysinfo(&system);
  const std::uint64_t ram = system.totalram * system.mem_unit, allowed = machine::memory_bytes();
  const std::size_t hugetlb_limit = machine::hugetlb_limit(huge_page_bytes);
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
  const std::size_t trial_bytes = trial_size();
  const auto huge_bytes = [] { return machine::measure_process().value_or(machine::Residency{}).huge_bytes; };
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<std::size_t>(usage.ru_minflt);
  };
  const std::size_t huge_before = huge_bytes(), faults_before = faults();
  const auto start = std::chrono::steady_clock::now();
  void* const block = std::malloc(trial_bytes);
  if (block == nullptr) throw Failure(1, "malloc failed");
  explicit_bzero(block, trial_bytes);
  const auto time = std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
  // Each huge page saves as many faults as it holds normal ones, less one.
  const std::size_t saved_faults = saturating_minus(trial_bytes / page_bytes, faults() - faults_before);
  const std::size_t by_faults = round_up(saved_faults * page_bytes, huge_page_bytes);
  fmt::print("{} {}\n", machine::hides_huge_pages() ? by_faults : saturating_minus(huge_bytes(), huge_before),
             time.count());
  std::free(block);
  return 0;
}

void examine_host(Findings& findings, std::size_t buffer_bytes) {
  examine_kernel(findings);
  examine_thp(findings);
  try_allocating(findings);
  examine_shared_memory(findings);
  examine_pools(findings, buffer_bytes);
  examine_nodes(findings);
  examine_limits(findings, buffer_bytes);
}

}  // namespace hf::cli

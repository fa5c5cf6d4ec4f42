#include "os/machine.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "core/size.hpp"
#include "core/text.hpp"
#include "os/file.hpp"

namespace hf::machine {
namespace {

enum class Answer { unknown, no, yes };

constinit std::atomic<Answer> process_has_thp = Answer::unknown;
constinit std::atomic<bool> tight = false, all_locked = false;

bool remembered(std::atomic<Answer>& answer, bool (*ask)()) noexcept {
  if (answer.load(std::memory_order_relaxed) == Answer::unknown) answer = ask() ? Answer::yes : Answer::no;
  return answer.load(std::memory_order_relaxed) == Answer::yes;
}

std::optional<std::uint64_t> read_number(const char* path) noexcept {
  std::array<char, 32> buffer{};
  return parse_number(trim(os::read_file(path, buffer)));
}

bool system_has_none() noexcept {
  if (read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size").value_or(huge_page_bytes) != huge_page_bytes)
    return true;
  std::array<char, 64> buffer{};
  return os::read_file(thp_mode_path(), buffer).find("[never]") != std::string_view::npos;
}

// A container sees its own cgroup as the root, so the walk ends there even if the path does not exist.
std::size_t tightest_limit(std::string_view mount, std::string_view group, std::string_view file) noexcept {
  std::size_t limit = unlimited;
  while (true) {
    limit = std::min(limit, read_number(Text<768>(mount, group, '/', file).c_str()).value_or(unlimited));
    if (group.find('/') == std::string_view::npos) return limit;
    group = first(group, group.rfind('/'));
  }
}

// The PAGEMAP_SCAN interface, which the oldest supported kernel headers lack.
struct ScanRegion {
  std::uint64_t start, end, categories;
};
struct ScanArguments {
  std::uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
  std::uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
};
constexpr unsigned long pagemap_scan = _IOWR('f', 16, ScanArguments);
constexpr std::uint64_t page_is_present = 8, page_is_zero_page = 32, page_is_huge = 64;

}  // namespace

const char* thp_mode_path() noexcept {
  // Since Linux 6.8 each page size has a mode of its own, which by default inherits the general one.
  const char* const own = "/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled";
  std::array<char, 64> buffer{};
  const std::string_view mode = os::read_file(own, buffer);
  const bool inherits = mode.empty() || mode.find("[inherit]") != std::string_view::npos;
  return inherits ? "/sys/kernel/mm/transparent_hugepage/enabled" : own;
}

bool thp_enabled() noexcept {
  static constinit std::atomic<Answer> system_has_some = Answer::unknown;
  // 3 means "disabled except where advised", which leaves ours alone.
  return remembered(system_has_some, [] { return !system_has_none(); }) &&
         remembered(process_has_thp, [] { return os::call(SYS_prctl, PR_GET_THP_DISABLE) != 1; });
}

bool thp_needs_advice() noexcept {
  static constinit std::atomic<Answer> is_on_request = Answer::unknown;
  return thp_enabled() && remembered(is_on_request, [] {
           std::array<char, 64> buffer{};
           return os::read_file(thp_mode_path(), buffer).find("[always]") == std::string_view::npos;
         });
}

void forget_thp_setting() noexcept { process_has_thp = Answer::unknown; }

bool is_tight() noexcept { return tight.load(std::memory_order_relaxed); }

bool check_if_tight() noexcept {
  static constinit std::atomic<Answer> is_strict = Answer::unknown;
  const auto is_limited = [](int resource) {
    rlimit limit{};
    return os::call(SYS_prlimit64, 0, resource, nullptr, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  if (!is_tight() && (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA) ||
                      remembered(is_strict, [] { return read_number("/proc/sys/vm/overcommit_memory") == 2; }))) {
    tight = true;
  }
  return is_tight();
}

void note_all_locked() noexcept { tight = all_locked = true; }
bool is_all_locked() noexcept { return all_locked.load(std::memory_order_relaxed); }

std::size_t allowed_cpus() noexcept {
  std::array<std::uint64_t, 128> mask{};
  os::call(SYS_sched_getaffinity, 0, sizeof mask, mask.data());
  std::size_t count = 0;
  for (const std::uint64_t word : mask) count += static_cast<std::size_t>(std::popcount(word));
  return std::max<std::size_t>(count, 1);
}

std::size_t cpu_count() noexcept {
  static constinit std::atomic<std::size_t> count = 0;
  if (count.load(std::memory_order_relaxed) == 0) count = allowed_cpus();
  return count.load(std::memory_order_relaxed);
}

std::size_t spare_hugetlb_bytes() noexcept {
  const auto count = [](std::string_view name) {
    return read_number(Text<96>("/sys/kernel/mm/hugepages/hugepages-2048kB/", name, "_hugepages").c_str()).value_or(0);
  };
  return (saturating_minus(count("free"), count("resv")) + saturating_minus(count("nr_overcommit"), count("surplus"))) *
         huge_page_bytes;
}

std::optional<std::string_view> why_unavailable(PageSource source) noexcept {
  if (source == PageSource::thp) {
    if (thp_enabled()) return std::nullopt;
    return "transparent huge pages are disabled, for the system or for this process";
  }
  if (spare_hugetlb_bytes() != 0) return std::nullopt;
  return "the hugetlb pool has no free 2 MiB page (see vm.nr_hugepages)";
}

std::optional<std::uint64_t> compaction_stalls() noexcept {
  constexpr std::string_view key = "compact_stall ";
  std::array<char, 8 * KiB> buffer{};
  std::string_view text = os::read_file("/proc/vmstat", buffer);
  text = after(after(text, text.find(key)), key.size());
  return parse_number(take_until(text, "\n"));
}

std::size_t cgroup_limit(std::string_view controller, std::string_view file, std::string_view version_1_file) noexcept {
  std::size_t bytes = unlimited;
  std::array<char, 2 * KiB> buffer{};
  for (std::string_view lines = os::read_file("/proc/self/cgroup", buffer); !lines.empty();) {
    std::string_view group = take_until(lines, "\n");
    take_until(group, ":");
    const std::string_view controllers = take_until(group, ":");
    if (controllers.empty()) bytes = std::min(bytes, tightest_limit("/sys/fs/cgroup", group, file));
    if (controllers == controller)
      bytes = std::min(bytes, tightest_limit(Text<32>("/sys/fs/cgroup/", controller).view(), group, version_1_file));
  }
  return bytes;
}

std::size_t memory_bytes() noexcept {
  struct sysinfo system {};
  const std::size_t ram = os::call(SYS_sysinfo, &system) == 0 ? system.totalram * system.mem_unit : max_block_bytes;
  return std::min(ram, cgroup_limit("memory", "memory.max", "memory.limit_in_bytes"));
}

std::size_t first_memory_bytes() noexcept {
  static constinit std::atomic<std::size_t> bytes = unlimited;
  if (bytes.load(std::memory_order_relaxed) == unlimited) bytes = memory_bytes();
  return bytes.load(std::memory_order_relaxed);
}

std::optional<Residency> measure(const void* address, std::size_t length) noexcept {
  return measure(open_pagemap(), address, length);
}

os::File open_pagemap() noexcept { return {"/proc/self/pagemap", O_RDONLY}; }

std::optional<Residency> measure(const os::File& pagemap, const void* address, std::size_t length) noexcept {
  const os::SavedErrno saved;
  if (pagemap.error() != 0) return std::nullopt;
  std::array<ScanRegion, 64> regions{};
  ScanArguments scan{};
  scan.size = sizeof scan;
  scan.start = round_down(to_number(address), page_bytes);
  scan.end = round_up(to_number(address) + length, page_bytes);
  scan.regions = to_number(regions.data());
  scan.region_count = regions.size();
  scan.category_inverted = page_is_zero_page;
  scan.category_mask = page_is_present | page_is_zero_page;
  scan.return_mask = page_is_huge;

  Residency residency;
  for (; scan.start < scan.end; scan.start = scan.walk_end) {
    const int found = ioctl(pagemap.descriptor(), pagemap_scan, &scan);
    if (found < 0) return std::nullopt;
    for (const ScanRegion& region : std::span(regions.data(), static_cast<std::size_t>(found))) {
      residency.resident_bytes += region.end - region.start;
      if (region.categories != 0) residency.huge_bytes += region.end - region.start;
    }
  }
  return residency;
}

std::optional<Residency> measure_process() noexcept {
  std::array<char, 1536> buffer{};
  std::string_view lines = os::read_file("/proc/self/smaps_rollup", buffer);
  if (lines.empty()) return std::nullopt;
  Residency residency;
  while (!lines.empty()) {
    std::string_view line = take_until(lines, "\n");
    const std::string_view name = take_until(line, ":");
    const std::size_t bytes = parse_size(line).value_or(0);
    if (name == "Rss" || name.ends_with("Hugetlb")) residency.resident_bytes += bytes;
    if (name == "AnonHugePages" || name == "ShmemPmdMapped" || name.ends_with("Hugetlb")) residency.huge_bytes += bytes;
  }
  return residency;
}

std::size_t resident_bytes() noexcept {
  std::array<char, 128> buffer{};
  std::string_view fields = os::read_file("/proc/self/statm", buffer);
  take_until(fields, " ");
  return parse_number(take_until(fields, " ")).value_or(0) * page_bytes;
}

}  // namespace hf::machine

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
#include "os/descriptors.hpp"
#include "os/file.hpp"
#include "os/memory.hpp"
#include "os/memory_supply.hpp"
#include "os/remembered.hpp"

namespace hf::machine {
namespace {

constinit Remembered program_has_disabled_thp;
constinit std::atomic<bool> tight = false, all_locked = false;

std::optional<std::uint64_t> read_number(const char* path) noexcept {
  std::array<char, 32> buffer{};
  return parse_number(trim(os::read_file_aside(path, buffer)));
}

Text<96> own_mode_path(std::size_t page_size) noexcept {
  return Text<96>("/sys/kernel/mm/transparent_hugepage/hugepages-", page_size / KiB, "kB/enabled");
}

bool has_mode(std::size_t page_size, std::string_view mode) noexcept {
  std::array<char, 64> buffer{};
  return os::read_file_aside(thp_mode_path(page_size).c_str(), buffer).find(mode) != std::string_view::npos;
}

std::size_t find_thp_page_bytes() noexcept {
  if (ignores_advice()) return 0;
  const std::size_t largest = page_table_span_bytes();
  if (largest != huge_page_bytes && offers_thp_of(huge_page_bytes) && !has_mode(huge_page_bytes, "[never]"))
    return huge_page_bytes;
  return has_mode(largest, "[never]") ? 0 : largest;
}

std::optional<std::uint64_t> event_count(std::string_view key) noexcept {
  std::array<char, 8 * KiB> buffer{};
  std::string_view text = os::read_file_aside("/proc/vmstat", buffer);
  text = after(after(text, text.find(key)), key.size());
  return parse_number(take_until(text, "\n"));
}

// /proc/self has no figures on memory once the main thread has ended.
std::string_view read_of_process(std::uint64_t pid, std::string_view name, std::span<char> buffer) noexcept {
  Text<48> path("/proc/");
  return os::read_file_aside((pid != 0 ? path(pid) : path(name == "stat" ? "self" : "thread-self"))('/', name).c_str(),
                             buffer);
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

bool offers_thp_of(std::size_t page_size) noexcept {
  struct stat status {};
  return page_size == page_table_span_bytes() || os::file_status(own_mode_path(page_size).c_str(), status) == 0;
}

Text<96> thp_mode_path(std::size_t page_size) noexcept {
  // Since Linux 6.8 each page size has a mode of its own, which may inherit the general one.
  std::array<char, 64> buffer{};
  const std::string_view mode = os::read_file_aside(own_mode_path(page_size).c_str(), buffer);
  if (!mode.empty() && mode.find("[inherit]") == std::string_view::npos) return own_mode_path(page_size);
  return Text<96>("/sys/kernel/mm/transparent_hugepage/enabled");
}

std::size_t thp_page_bytes() noexcept {
  static constinit Remembered of_system;
  const std::size_t bytes = of_system.get(find_thp_page_bytes);
  return bytes != 0 && !is_thp_disabled_by_program() ? bytes : 0;
}

bool is_thp_disabled_by_program() noexcept {
  return program_has_disabled_thp.get([] {
    const long answer = os::call(SYS_prctl, PR_GET_THP_DISABLE);
    if (answer != -ENOSYS || os::sandbox::is_confined()) return answer == 1;  // 3 leaves advised memory alone.
    std::array<char, 2 * KiB> buffer{};
    return os::read_file_aside("/proc/self/status", buffer).find("THP_enabled:\t0") != std::string_view::npos;
  });
}

bool thp_needs_advice() noexcept {
  static constinit Remembered is_on_request;
  return thp_enabled() && is_on_request.get([] { return !has_mode(huge_page_bytes, "[always]"); });
}

void forget_thp_setting() noexcept { program_has_disabled_thp.forget(); }

// Linux refuses both, the first for its advice and the second for its address.
bool ignores_advice() noexcept {
  static constinit Remembered does;
  return does.get([]() -> std::size_t {
    return os::knows_advice(0x7fff) || os::call(SYS_madvise, 1L, 1L, MADV_HUGEPAGE) == 0 ? 1 : 0;
  }) != 0;
}

bool can_collapse() noexcept {
  return page_table_span_bytes() == huge_page_bytes && !ignores_advice() && os::knows_advice(os::advice_collapse);
}

// This file came with the same change.
bool splitting_frees_zeros() noexcept {
  static constinit Remembered does;
  struct stat status {};
  return does.get([&] { return os::file_status("/sys/kernel/mm/transparent_hugepage/shrink_underused", status) == 0; });
}

bool hides_huge_pages() noexcept { return page_table_span_bytes() != huge_page_bytes && thp_enabled(); }

bool is_tight() noexcept { return tight.load(std::memory_order_relaxed); }

bool check_if_tight() noexcept {
  static constinit Remembered is_strict;
  const auto is_limited = [](int resource) {
    rlimit limit{};
    return os::call(SYS_prlimit64, 0, resource, nullptr, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  if (!is_tight() && (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA) ||
                      is_strict.get([] { return read_number("/proc/sys/vm/overcommit_memory") == 2; }))) {
    tight = true;
  }
  return is_tight();
}

void note_all_locked() noexcept { tight = all_locked = true; }
bool is_all_locked() noexcept { return all_locked.load(std::memory_order_relaxed); }

std::size_t allowed_cpus() noexcept {
  std::array<std::uint64_t, 128> mask{};
  // Every filter allows it to a program with threads, since glibc's malloc then makes this call.
  if (!os::sandbox::is_filtered() || !libc::is_single_threaded())
    arch::system_call(SYS_sched_getaffinity, 0, sizeof mask, os::to_word(mask.data()));
  std::size_t count = 0;
  for (const std::uint64_t word : mask) count += static_cast<std::size_t>(std::popcount(word));
  return std::max<std::size_t>(count, 1);
}

std::size_t cpu_count() noexcept {
  static constinit Remembered count;
  return count.get(allowed_cpus);
}

std::size_t spare_hugetlb_bytes(std::size_t page_size) noexcept {
  const auto count = [&](std::string_view name) {
    const Text<96> path("/sys/kernel/mm/hugepages/hugepages-", page_size / KiB, "kB/", name, "_hugepages");
    return read_number(path.c_str()).value_or(0);
  };
  return (saturating_minus(count("free"), count("resv")) + saturating_minus(count("nr_overcommit"), count("surplus"))) *
         page_size;
}

std::size_t hugetlb_limit(std::size_t page_size) noexcept {
  return page_size == GiB ? cgroup_limit("hugetlb", "hugetlb.1GB.max", "hugetlb.1GB.limit_in_bytes")
                          : cgroup_limit("hugetlb", "hugetlb.2MB.max", "hugetlb.2MB.limit_in_bytes");
}

std::optional<std::string_view> why_unavailable(PageSource source) noexcept {
  if (source == PageSource::thp) {
    if (thp_enabled()) return std::nullopt;
    if (thp_page_bytes() != 0)
      return "transparent huge pages are larger than 2 MiB here, and only blocks that fill them get any";
    if (ignores_advice()) return "this sandbox accepts advice on huge pages and ignores it";
    return "transparent huge pages are disabled, for the system or for this process";
  }
  if (spare_hugetlb_bytes(source == PageSource::gigantic ? GiB : huge_page_bytes) != 0) return std::nullopt;
  return source == PageSource::gigantic ? "the hugetlb pool has no free 1 GiB page (see hugefirst doctor)"
                                        : "the hugetlb pool has no free 2 MiB page (see vm.nr_hugepages)";
}

std::optional<std::uint64_t> compaction_stalls() noexcept { return event_count("compact_stall "); }
std::optional<std::uint64_t> out_of_memory_kills() noexcept { return event_count("oom_kill "); }

std::size_t memory_bytes() noexcept {
  struct sysinfo system {};
  const std::size_t ram = os::call(SYS_sysinfo, &system) == 0 ? system.totalram * system.mem_unit : max_block_bytes;
  return std::min(ram, cgroup_limit("memory", "memory.max", "memory.limit_in_bytes"));
}

std::size_t first_memory_bytes() noexcept {
  static constinit Remembered bytes;
  return bytes.get(memory_bytes);
}

std::optional<Residency> measure(const void* address, std::size_t length) noexcept {
  if (hides_huge_pages() || os::sandbox::is_filtered()) return std::nullopt;
  return os::with_own_descriptors([&] { return measure(open_pagemap(), address, length); });
}

os::File open_pagemap() noexcept { return {"/proc/thread-self/pagemap", O_RDONLY}; }

std::optional<Residency> measure(const os::File& pagemap, const void* address, std::size_t length) noexcept {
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
    const long found = os::call(SYS_ioctl, pagemap.descriptor(), pagemap_scan, &scan);
    if (found < 0) return std::nullopt;
    for (const ScanRegion& region : std::span(regions.data(), static_cast<std::size_t>(found))) {
      residency.resident_bytes += region.end - region.start;
      if (region.categories != 0) residency.huge_bytes += region.end - region.start;
    }
  }
  return residency;
}

std::optional<Residency> measure_process(std::uint64_t pid) noexcept {
  std::array<char, 1536> buffer{};
  std::string_view lines = read_of_process(pid, "smaps_rollup", buffer);
  if (lines.empty()) return std::nullopt;
  Residency residency;
  while (!lines.empty()) {
    std::string_view line = take_until(lines, "\n");
    const std::string_view name = take_until(line, ":");
    const std::size_t bytes = parse_size(line).value_or(0);
    if (name == "Rss" || name.ends_with("Hugetlb")) residency.resident_bytes += bytes;
    if (name == "AnonHugePages" || name == "ShmemPmdMapped" || name.ends_with("Hugetlb")) residency.huge_bytes += bytes;
    if (name == "ShmemPmdMapped") residency.shared_huge_bytes = bytes;
    if (name == "Anonymous" || name == "Private_Hugetlb") residency.anonymous_bytes += bytes;
    if (name == "AnonHugePages" || name == "Private_Hugetlb") residency.anonymous_huge_bytes += bytes;
  }
  return residency;
}

Footprint footprint(std::span<char> buffer, std::uint64_t pid) noexcept {
  Footprint found;
  for (std::string_view lines = read_of_process(pid, "status", buffer); !lines.empty();) {
    std::string_view line = take_until(lines, "\n");
    const std::string_view name = take_until(line, ":");
    if (name == "VmHWM" || name == "HugetlbPages") found.peak_bytes += parse_size(line).value_or(0);
    if (name == "VmRSS" || name == "HugetlbPages") found.resident_bytes += parse_size(line).value_or(0);
    if (name == "RssFile") found.file_bytes = parse_size(line).value_or(0);
    if (name == "RssShmem") found.shared_bytes = parse_size(line).value_or(0);
    if (name == "HugetlbPages") break;
  }
  return found;
}

std::uint64_t start_ticks(std::uint64_t pid) noexcept {
  std::array<char, 512> buffer{};
  const std::string_view line = read_of_process(pid, "stat", buffer);
  const bool is_gone = pid != 0 && stat_field(line, 3) == "Z" && stat_field(line, 20) == "1";
  return is_gone ? 0 : parse_number(stat_field(line, 22)).value_or(0);
}

std::size_t resident_bytes() noexcept {
  std::array<char, 128> buffer{};
  std::string_view fields = os::read_file_aside("/proc/thread-self/statm", buffer);
  take_until(fields, " ");
  return parse_number(take_until(fields, " ")).value_or(0) * page_bytes;
}

}  // namespace hf::machine

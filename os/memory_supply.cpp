#include "os/memory_supply.hpp"

#include <algorithm>
#include <array>

#include <sys/resource.h>
#include "core/text.hpp"
#include "os/cgroups.hpp"
#include "os/descriptors.hpp"

namespace hf::machine {
namespace {

using Path = CgroupPath;

constexpr const char* own_cgroups = "/proc/self/cgroup";

std::optional<std::uint64_t> read_number(const char* path) noexcept {
  std::array<char, 32> buffer{};
  return parse_number(trim(os::read_file(path, buffer)));
}

// Gives `visit` the name and the value of each line, until it returns false.
template <class Visit>
void for_each_field(const char* path, std::string_view separator, Visit visit) noexcept {
  std::array<char, 2 * KiB> buffer;  // Filled by the call.
  os::for_each_line(path, buffer, [&](std::string_view line) {
    const std::string_view name = take_until(line, separator);
    return visit(name, trim(line));
  });
}

// The line is "some avg10=0.00 avg60=0.00 avg300=0.00 total=0", in microseconds.
std::optional<std::chrono::nanoseconds> stalled_time(const char* path) noexcept {
  std::array<char, 128> buffer{};
  std::string_view text = os::read_file(path, buffer);
  const std::string_view line = take_until(text, "\n");
  const auto total = parse_number(after(line, line.rfind('=') + 1));
  return total ? std::optional(std::chrono::microseconds(*total)) : std::nullopt;
}

}  // namespace

std::size_t cgroup_limit(std::string_view controller, std::string_view file, std::string_view version_1_file) noexcept {
  return os::with_own_descriptors([&] {
    std::size_t bytes = unlimited;
    for_each_cgroup(own_cgroups, controller, [&](const Path& folder, bool is_version_1) {
      bytes = std::min(
          bytes, read_number(Path(folder.view(), is_version_1 ? version_1_file : file).c_str()).value_or(unlimited));
    });
    return bytes;
  });
}

Supply supply_of_machine() noexcept {
  Supply supply;
  for_each_field("/proc/meminfo", ":", [&](std::string_view name, std::string_view value) {
    if (name == "MemTotal") supply.limit_bytes = parse_size(value).value_or(unlimited);
    if (name == "MemAvailable")
      supply.used_bytes = saturating_minus(supply.limit_bytes, parse_size(value).value_or(unlimited));
    return name != "MemAvailable";
  });
  return supply;
}

Supply supply_of_cgroup() noexcept {
  Supply supply;
  for_each_cgroup(own_cgroups, "memory", [&](const Path& folder, bool is_version_1) {
    const auto number_in = [&](std::string_view file) { return read_number(Path(folder.view(), file).c_str()); };
    // Version 1 shows no limit as a very large one.
    const std::size_t limit = number_in(is_version_1 ? "memory.limit_in_bytes" : "memory.max").value_or(unlimited);
    if (limit >= std::min(supply.limit_bytes, max_block_bytes)) return;
    supply = {limit, number_in(is_version_1 ? "memory.usage_in_bytes" : "memory.current").value_or(0)};
    for_each_field(Path(folder.view(), "memory.stat").c_str(), " ", [&](std::string_view name, std::string_view value) {
      if (name.ends_with("active_file") && name.starts_with("total_") == is_version_1)
        supply.used_bytes = saturating_minus(supply.used_bytes, parse_number(value).value_or(0));
      return true;
    });
  });
  return supply;
}

Stalls stalls() noexcept {
  Stalls found;
  for_each_field("/proc/vmstat", " ", [&](std::string_view name, std::string_view value) {
    if (name == "compact_stall") found.compactions = parse_number(value).value_or(0);
    if (name == "compact_fail") found.failed_compactions = parse_number(value).value_or(0);
    return name != "compact_fail";
  });
  found.machine_time = stalled_time("/proc/pressure/memory").value_or(std::chrono::nanoseconds{});
  std::optional<std::chrono::nanoseconds> innermost;
  for_each_cgroup(own_cgroups, "memory", [&](const Path& folder, bool is_version_1) {
    if (!is_version_1 && !innermost) innermost = stalled_time(Path(folder.view(), "memory.pressure").c_str());
  });
  found.cgroup_time = innermost.value_or(std::chrono::nanoseconds{});
  return found;
}

// Not /proc/self, which has no figures once the main thread has ended.
OwnMemory own_memory() noexcept {
  return os::with_own_descriptors([] {
    OwnMemory memory;
    for_each_field("/proc/thread-self/status", ":", [&](std::string_view name, std::string_view value) {
      if (name == "VmHWM") memory.peak_bytes = parse_size(value).value_or(0);
      if (name == "RssAnon") memory.anonymous_bytes = parse_size(value).value_or(0);
      if (name == "RssFile" || name == "RssShmem") memory.other_bytes += parse_size(value).value_or(0);
      return name != "RssShmem";
    });
    return memory;
  });
}

std::optional<std::size_t> peak_bytes() noexcept {
  rusage usage{};
  if (os::call(SYS_getrusage, RUSAGE_THREAD, &usage) != 0) return std::nullopt;
  return static_cast<std::size_t>(usage.ru_maxrss) * KiB;
}

MappingCount count_mappings() noexcept {
  return os::with_own_descriptors([] {
    MappingCount mappings{0, read_number("/proc/sys/vm/max_map_count").value_or(0)};
    for_each_field("/proc/thread-self/maps", " ",
                   [&](std::string_view, std::string_view) { return ++mappings.count != 0; });
    return mappings;
  });
}

}  // namespace hf::machine

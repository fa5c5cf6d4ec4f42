#include "cli/job/cgroup.hpp"

#include <fmt/format.h>

#include "cli/job/process_table.hpp"
#include "os/cgroups.hpp"

namespace hf::cli {
namespace {

std::optional<std::uint64_t> number_in_file(const std::string& path) { return parse_number(trim(read_text(path))); }

}  // namespace

Cgroup::Cgroup(std::uint64_t pid) {
  const auto visit = [&](const machine::CgroupPath& path, bool is_version_1) {
    const std::string folder(path.view());
    const std::string limit = read_text(folder + (is_version_1 ? "memory.limit_in_bytes" : "memory.max"));
    if (limit.empty()) return;
    // Version 1 shows no limit as a very large one.
    if (const auto bytes = parse_number(trim(limit)); bytes && *bytes < max_block_bytes)
      limit_bytes_ = std::min(limit_bytes_, *bytes);
    if (!folder_.empty()) return;
    folder_ = folder;
    is_version_1_ = is_version_1;
    own_limit_bytes_ = limit_bytes_;
  };
  machine::for_each_cgroup(fmt::format("/proc/{}/cgroup", pid).c_str(), "memory", visit);
}

std::vector<std::uint64_t> Cgroup::pids() const {
  std::vector<std::uint64_t> pids;
  if (struct stat status{}; folder_.empty() || os::file_status(folder_.c_str(), status) != 0 || status.st_nlink > 2)
    return pids;
  const std::string list = read_text(folder_ + "cgroup.procs");
  for (std::string_view rest = list; !rest.empty();) pids.push_back(parse_number(take_until(rest, "\n")).value_or(0));
  return pids;
}

std::uint64_t Cgroup::held_bytes(std::uint64_t page_table_bytes) const {
  const std::string stat = read_text(folder_ + "memory.stat");
  const std::uint64_t files = field_in(stat, "active_file") + field_in(stat, "inactive_file");
  if (!is_version_1_) {
    return saturating_minus(number_in_file(folder_ + "memory.current").value_or(0),
                            files + field_in(stat, "slab_reclaimable") + field_in(stat, "hugetlb"));
  }
  return saturating_minus(number_in_file(folder_ + "memory.usage_in_bytes").value_or(0) + page_table_bytes,
                          files + number_in_file(folder_ + "memory.kmem.usage_in_bytes").value_or(page_table_bytes));
}

}  // namespace hf::cli

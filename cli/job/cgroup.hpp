// The memory cgroup of a process, of version 1 or 2.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/size.hpp"

namespace hf::cli {

class Cgroup {
 public:
  Cgroup() = default;
  explicit Cgroup(std::uint64_t pid);

  // Empty if it has none that can be read.
  const std::string& folder() const { return folder_; }

  // The tightest of it and its ancestors, or `unlimited`; and its own.
  std::uint64_t limit_bytes() const { return limit_bytes_; }
  std::uint64_t own_limit_bytes() const { return own_limit_bytes_; }

  // Empty too if it has cgroups below it, whose memory counts in it.
  std::vector<std::uint64_t> pids() const;

  // Without hugetlb pages, and without the file cache and the kernel's caches, which are dropped before anyone is
  // killed. Version 1 does not tell those from page tables, so it is given the latter.
  std::uint64_t held_bytes(std::uint64_t page_table_bytes) const;

 private:
  std::string folder_;
  bool is_version_1_ = false;
  std::uint64_t limit_bytes_ = unlimited, own_limit_bytes_ = unlimited;
};

}  // namespace hf::cli

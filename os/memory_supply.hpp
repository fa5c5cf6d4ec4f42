// How much memory there is for this process, and whether it has had to wait for any.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <optional>
#include "core/size.hpp"

namespace hf::machine {

// The tightest among the process's cgroups, or `unlimited`.
std::size_t cgroup_limit(std::string_view controller, std::string_view file, std::string_view version_1_file) noexcept;

struct Supply {
  std::size_t limit_bytes = unlimited;
  std::size_t used_bytes = 0;  // Without the file cache, which the kernel can drop.
};

// These need their own descriptors. The second is that of the cgroup with the tightest limit.
Supply supply_of_machine() noexcept;
Supply supply_of_cgroup() noexcept;

// Running totals. The times are 0 where the kernel keeps no pressure stall information.
struct Stalls {
  std::uint64_t compactions = 0, failed_compactions = 0;  // That a page fault has waited for, in any process.
  std::chrono::nanoseconds machine_time{}, cgroup_time{};
};
Stalls stalls() noexcept;

// All 0 without /proc.
struct OwnMemory {
  std::size_t anonymous_bytes = 0, other_bytes = 0;  // Resident now.
  std::size_t peak_bytes = 0;                        // Of both together.
};
OwnMemory own_memory() noexcept;

// Of all resident memory, or of the program that was here before an exec if that is higher. It reads no file.
std::optional<std::size_t> peak_bytes() noexcept;

// How many mappings the process has, and may have.
struct MappingCount {
  std::size_t count = 0, limit = 0;
};
MappingCount count_mappings() noexcept;

}  // namespace hf::machine

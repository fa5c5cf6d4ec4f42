// What the kernel says about this machine and this process.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/options.hpp"

#include "os/file.hpp"

namespace hf::machine {

// The file that holds the mode in force for transparent pages of 2 MiB.
const char* thp_mode_path() noexcept;

// Whether advised memory can get transparent huge pages now: the system's mode, and this process's prctl setting.
bool thp_enabled() noexcept;

// The same, and that other memory gets none.
bool thp_needs_advice() noexcept;

// After the program has changed that setting.
void forget_thp_setting() noexcept;

// Whether mapped memory costs even where it is not resident: under a limit on address space or data, strict overcommit,
// or mlockall. Once true, it stays so. The second asks the kernel again.
bool is_tight() noexcept;
bool check_if_tight() noexcept;

void note_all_locked() noexcept;
bool is_all_locked() noexcept;

// Those that this thread may run on; and the same as it was when first asked.
std::size_t allowed_cpus() noexcept;
std::size_t cpu_count() noexcept;

// What the pool of 2 MiB pages could still give.
std::size_t spare_hugetlb_bytes() noexcept;

// Why a source has no huge page to give; nothing if it may have.
std::optional<std::string_view> why_unavailable(PageSource source) noexcept;

// How often any process has had to wait for compaction.
std::optional<std::uint64_t> compaction_stalls() noexcept;

// The tightest among the process's cgroups, or `unlimited`.
std::size_t cgroup_limit(std::string_view controller, std::string_view file, std::string_view version_1_file) noexcept;

// The RAM, or the tightest limit among the process's cgroups if that is lower.
std::size_t memory_bytes() noexcept;

// The same as it was when first asked, for bounds that are checked often. Reads no file after that.
std::size_t first_memory_bytes() noexcept;

struct Residency {
  std::size_t resident_bytes = 0;
  std::size_t huge_bytes = 0;
};

// Measures the pages that overlap a range. Nothing without /proc, or before Linux 6.7.
std::optional<Residency> measure(const void* address, std::size_t length) noexcept;

// The same for many ranges, since opening the file takes longer than most scans.
os::File open_pagemap() noexcept;
std::optional<Residency> measure(const os::File& pagemap, const void* address, std::size_t length) noexcept;

// The same for the whole process. Nothing without /proc.
std::optional<Residency> measure_process() noexcept;

// Far quicker, and without hugetlb pages. 0 without /proc.
std::size_t resident_bytes() noexcept;

}  // namespace hf::machine

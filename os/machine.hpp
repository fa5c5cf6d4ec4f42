// What the kernel says about this machine and this process.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/options.hpp"

#include "os/file.hpp"

namespace hf::machine {

// Whether the kernel has transparent pages of a size, and the file that holds the mode in force for them.
bool offers_thp_of(std::size_t page_size) noexcept;
Text<96> thp_mode_path(std::size_t page_size) noexcept;

// The smallest transparent huge page that advised memory can get now, by the system's mode and this process's prctl
// setting; 0 for none. It is a granule, unless normal pages are larger than 4 KiB.
std::size_t thp_page_bytes() noexcept;

// Whether each advised granule can get one.
inline bool thp_enabled() noexcept { return thp_page_bytes() == huge_page_bytes; }

// The same, and that other memory gets none.
bool thp_needs_advice() noexcept;

bool is_thp_disabled_by_program() noexcept;

// After the program has changed that setting.
void forget_thp_setting() noexcept;

// As gVisor does. Such a sandbox counts as having no transparent huge pages.
bool ignores_advice() noexcept;

// Whether MADV_COLLAPSE works on granules.
bool can_collapse() noexcept;

// Whether the kernel frees a huge page's parts that hold only zeros when it splits it, as Linux does since 6.12.
bool splitting_frees_zeros() noexcept;

// The kernel says which pages are huge only of the largest transparent size, and of hugetlb.
bool hides_huge_pages() noexcept;

// Whether mapped memory costs even where it is not resident: under a limit on address space or data, strict overcommit,
// or mlockall. Once true, it stays so. The second asks the kernel again.
bool is_tight() noexcept;
bool check_if_tight() noexcept;

void note_all_locked() noexcept;
bool is_all_locked() noexcept;

// Those that this thread may run on; and the same as it was when first asked.
std::size_t allowed_cpus() noexcept;
std::size_t cpu_count() noexcept;

// What the pool of 2 MiB or 1 GiB pages could still give, and the cgroups' limit on them.
std::size_t spare_hugetlb_bytes(std::size_t page_size) noexcept;
std::size_t hugetlb_limit(std::size_t page_size) noexcept;

// Why a source has no huge page to give; nothing if it may have.
std::optional<std::string_view> why_unavailable(PageSource source) noexcept;

// How often any process has had to wait for compaction, and how many have been killed for lack of memory.
std::optional<std::uint64_t> compaction_stalls() noexcept;
std::optional<std::uint64_t> out_of_memory_kills() noexcept;

// The RAM, or the tightest limit among the process's cgroups if that is lower.
std::size_t memory_bytes() noexcept;

// The same as it was when first asked, for bounds that are checked often. Reads no file after that.
std::size_t first_memory_bytes() noexcept;

struct Residency {
  std::size_t resident_bytes = 0;
  std::size_t huge_bytes = 0;
  std::size_t anonymous_bytes = 0, anonymous_huge_bytes = 0, shared_huge_bytes = 0;  // Only of a whole process.
};

// Measures the pages that overlap a range. Nothing without /proc, before Linux 6.7, or if huge pages are hidden.
std::optional<Residency> measure(const void* address, std::size_t length) noexcept;

// With its own descriptors, for many ranges, since opening the file takes longer than most scans. Hidden huge pages
// count as normal.
os::File open_pagemap() noexcept;
std::optional<Residency> measure(const os::File& pagemap, const void* address, std::size_t length) noexcept;

// The same for a whole process, or with 0 for this one. Nothing without /proc.
std::optional<Residency> measure_process(std::uint64_t pid = 0) noexcept;

// Far quicker. Both figures count the hugetlb pages that it has now, and are 0 without /proc.
struct Footprint {
  std::size_t resident_bytes = 0, peak_bytes = 0;
  std::size_t shared_bytes = 0;  // Without hugetlb pages.
  std::size_t file_bytes = 0;
};
Footprint footprint(std::span<char> buffer, std::uint64_t pid = 0) noexcept;

// When it began, in clock ticks since boot; 0 if it is gone.
std::uint64_t start_ticks(std::uint64_t pid = 0) noexcept;

// Quicker still, and without hugetlb pages. 0 without /proc.
std::size_t resident_bytes() noexcept;

}  // namespace hf::machine

// The one record of a process: a page that holds its counters, and so is always current.
//
// Under `hugefirst run` the page is the start of a file in the run's folder, which outlives a kill. The rest of that
// file is the process's STATS and its first folder, each ended by a NUL, and then its statistics as they were at first.
//
// Under LIVE, `top` finds it as a segment of System V shared memory, which is for its owner alone and marked as removed
// at once. So that needs no file, descriptor or thread, and goes with the process. If the record is a file, the segment
// only names that.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/size.hpp"
#include "core/statistics.hpp"

namespace hf {

struct alignas(min_page_bytes) ProcessRecord {
  // With the mark, these tell our segments from others. Counters may be added at the end of their list.
  static constexpr std::size_t segment_bytes = min_page_bytes - 3;
  static constexpr std::uint64_t known_mark = 0x6875'6765'6c69'7601;

  struct alignas(512) Counts : PerCounter<std::atomic<std::uint64_t>> {};
  struct alignas(64) Charges {
    std::atomic<std::uint64_t> used_bytes, limit_bytes;  // Over all GPUs. The limit is 0 where there is none.
  };

  std::uint64_t mark;
  std::uint64_t rank_plus_one;
  PerSpace<std::uint32_t> policies;
  std::atomic<std::uint64_t> sampled_resident_bytes, sampled_huge_bytes;  // A HighestSample.
  PerSpace<Charges> budgets;
  PerSpace<Counts> counts;

  // Only the command writes this part, from what it sees of the process.
  struct Seen {
    std::uint64_t unix_microseconds, peak_bytes, sampled_resident_bytes, sampled_huge_bytes, job_peak_bytes;
  } seen;

  std::array<char, 1024> file;
};

// In a run's folder: a file for each process by its ID. The parent of one that is gone without a word adds a symbolic
// link with this extension, whose target is the wait status.
inline constexpr std::string_view records_folder = "records", ending_extension = ".ending";

static_assert(sizeof(ProcessRecord) == min_page_bytes && sizeof(ProcessRecord::Counts) == 512 &&
              offsetof(ProcessRecord, budgets) == 64);

}  // namespace hf

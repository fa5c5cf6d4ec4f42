// The figures that a running process shows to `hugefirst top`, in one page of System V shared memory.
//
// The segment is for its owner alone and is marked as removed at once. So it needs no file, descriptor or thread, and
// the kernel takes it away with the process however that ends.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/size.hpp"
#include "core/statistics.hpp"

namespace hf {

struct alignas(min_page_bytes) LiveFigures {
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
};

static_assert(sizeof(LiveFigures) == min_page_bytes && sizeof(LiveFigures::Counts) == 512 &&
              offsetof(LiveFigures, budgets) == 64);

}  // namespace hf

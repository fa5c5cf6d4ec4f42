// The live counters behind the statistics.
#pragma once

#include <hugefirst/hook.h>

#include <atomic>
#include <cstdint>

#include "core/size.hpp"
#include "core/statistics.hpp"
#include "runtime/levels.hpp"
#include "runtime/own_record.hpp"
#include "runtime/thread_state.hpp"

namespace hf {

// Host blocks up to this size share pages. Larger ones are mappings of their own, but for the shorter ones under auto.
inline constexpr std::size_t max_small_bytes = MiB;

// Whether small host blocks are counted, which takes time: with statistics, and for regions.
inline constinit std::atomic<bool> counts_small_blocks = false;

inline constexpr auto& counters = own_record.counts;

inline void count(Space space, Counter counter, std::uint64_t amount = 1) noexcept {
  counters[space][counter].fetch_add(amount, std::memory_order_relaxed);
}

// Moves live_bytes, and peak_bytes with it.
void count_bytes(Space space, std::int64_t change) noexcept;
inline void add_bytes(Space space, std::size_t bytes) noexcept { count_bytes(space, static_cast<std::int64_t>(bytes)); }
inline void remove_bytes(Space space, std::size_t bytes) noexcept {
  count_bytes(space, -static_cast<std::int64_t>(bytes));
}

// For blocks that a CUDA context has made.
inline void count_block(Space space, int device, std::size_t bytes, int sign) noexcept {
  count_bytes(space, sign * static_cast<std::int64_t>(bytes));
  if (space == Space::device) levels::note_gpu_change(device, sign * static_cast<std::int64_t>(bytes));
}

// Asked against achieved, from a block's HUGEFIRST_BLOCK_* flags.
void count_placement(Space space, std::uint32_t block_flags) noexcept;

void flush_thread_counters() noexcept;

// Where jemalloc counts the bytes that each thread allocates and frees. Not set under `off`.
inline constinit std::uintptr_t allocated_offset = 0, freed_offset = 0;

inline std::uint64_t heap_bytes() noexcept {
  return beside_this_thread<std::uint64_t>(allocated_offset) - beside_this_thread<std::uint64_t>(freed_offset);
}

inline constexpr std::uint32_t allocations_in_batch = 256;

// After a call that went past jemalloc's cache, which one does at least every 64 KiB.
inline void count_heap_bytes() noexcept {
  constexpr std::uint64_t batch_bytes = 64 * KiB;
  if (heap_bytes() - this_thread.counters.added_bytes + batch_bytes > 2 * batch_bytes ||
      this_thread.counters.allocations >= allocations_in_batch || !this_thread.exit_is_watched) [[unlikely]] {
    flush_thread_counters();
  }
}

inline void count_small_allocation() noexcept {
  if (++this_thread.counters.allocations >= allocations_in_batch || !this_thread.exit_is_watched) [[unlikely]] {
    flush_thread_counters();
  }
}

PerSpace<PerCounter<std::uint64_t>> read_counters() noexcept;

// A forked child counts its own calls, starting from the blocks that it inherited.
void restart_counters() noexcept;

}  // namespace hf

// Every number by which the auto policy decides. docs/auto.md explains the decisions.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "core/size.hpp"

namespace hf::density::tuning {

using namespace std::chrono_literals;
using Time = std::chrono::nanoseconds;

// The probe.

// One page in each such part of a granule stands for the part. Eight of them take one system call of about 5 µs.
inline constexpr std::size_t point_bytes = 256 * KiB;
// A range is dense if at most this fraction of it is unused, which is what one missed point is.
inline constexpr std::size_t unused_divisor = 8;
// Normal pages become a huge one, with no charge, only if at most this fraction of them is missing.
inline constexpr std::size_t missing_divisor = 64;

// The predictor.

// A source is expected to fill this many times what it has filled since it was last sparse. A buffer that doubles does.
inline constexpr std::size_t prediction_factor = 2;
// How much a source hands out between two samples. The gap grows while the result stays the same, and a single range
// counts for at most `longest_counted_bytes`, since a sparse one costs the program only microseconds.
inline constexpr std::size_t shortest_sample_gap_bytes = MiB, longest_sample_gap_bytes = 16 * MiB;
inline constexpr std::size_t longest_counted_bytes = 4 * MiB;

// The budget. The published bound is 32 MiB and a tenth. The rest of it is for the library's own tables, for size
// classes and threads' caches, and for the error of sampling.

inline constexpr std::size_t base_budget_bytes = 24 * MiB, peak_divisor = 12;
// The same for a job under a limit, which may have only 32 MiB and a twentieth to spare.
inline constexpr std::size_t limit_divisor = 24;
// A process may also hold this fraction of what its cgroup or machine has to spare beyond `wide_margin_bytes`. Others
// could use up that margin between two of our readings.
inline constexpr std::size_t spare_divisor = 16, wide_margin_bytes = GiB;
// Reused pages cannot be taken back from a sparse block, so they must leave this much for advice, which can.
inline constexpr std::size_t reserved_for_advice_bytes = 4 * MiB;
// Nor is the unused end of a block's last huge page ever given back. Such ends may take this fraction of the budget.
inline constexpr std::size_t overhang_divisor = 3;
// While the process grows, freed memory may take this fraction of it.
inline constexpr std::size_t idle_divisor = 2;
// The background thread gives it back in steps of this size, since a step is out of the accounts before the kernel has
// it.
inline constexpr std::size_t purge_step_bytes = 8 * MiB;
// A sparse large block is kept for reuse only if little can hide in it.
inline constexpr std::size_t max_kept_sparse_bytes = 8 * MiB + max_page_bytes;
// Freed blocks are parked only in an arena with less free space than this, or than glibc would leave untrimmed.
inline constexpr std::size_t max_hidden_by_parking_bytes = 4 * MiB;
// What an idle process may keep. The published bound is 3 MiB and a tenth.
inline constexpr std::size_t idle_budget_bytes = MiB, idle_resident_divisor = 16;
// Holding less is not worth a thread.
inline constexpr std::size_t min_watched_excess_bytes = 2 * MiB + MiB / 4;
// Freed memory and unused advice go after this long. A loop that comes back later pays under 2% for new huge pages.
inline constexpr Time idle_life = 2s;
// Sooner while the whole program sleeps, since another process of its job may be growing: after ten times as long as
// new huge pages would take.
inline constexpr Time shortest_sleep = 20ms, sleep_per_mebibyte = 350us;
// A huge page of which a part has been freed is split after this long. Often the rest follows sooner, and that is free.
inline constexpr Time partly_freed_life = 100ms;
// A program whose budget is spent on wrong guesses gives at most this fraction of its time to checking them again.
inline constexpr int recheck_divisor = 32;

// Shortage.

// Memory is under pressure if the cgroup's tasks wait for it for this fraction of the time.
inline constexpr int pressure_divisor = 10;
// Faulting a granule in as normal pages takes about this long, so a longer wait for compaction is a loss.
inline constexpr Time longest_useful_stall = 1ms;
// A collapse copies or zeroes the pages too, and on a virtual machine the host may have to supply them.
inline constexpr Time longest_collapse = 4 * longest_useful_stall;
// Guessing then rests, and twice as long each time that it happens again at once.
inline constexpr Time shortest_rest = 1s, longest_rest = 64s;

// The follower.

// Advice for so many more granules is earned by each one that is seen in use.
inline constexpr std::size_t granules_earned = 4;
// How far advice may run ahead of one writer: two thirds of the budget, so that others get some, and at most this.
inline constexpr std::size_t longest_lead_bytes = 128 * MiB;
// When a writer finds the budget spent, advice that has lain untouched for this long is withdrawn.
inline constexpr Time stale_advice_age = 10ms;
// Each look goes to so many places where a fill is expected, and to so many other granules in turn.
inline constexpr std::size_t watched_edges = 32, searched_granules = 48;
// Less memory of unknown density is not worth a thread.
inline constexpr std::size_t min_followed_bytes = 8 * MiB;

// The program's own mappings.

// Shorter ones are followed only where the program chose the place, as it does to commit a reservation.
inline constexpr std::size_t min_mapping_bytes = 32 * KiB;
// Shorter ones are placed side by side. A longer one holds enough whole granules wherever it lies.
inline constexpr std::size_t max_packed_bytes = 8 * MiB;

// In a shared mapping that is unmapped this soon, about 100 µs, the program cannot have filled a granule.
inline constexpr std::uint64_t brief_mapping_cycles = std::uint64_t{1} << 18U;

// The background thread.

// Less is faulted in by the writer before the thread has woken.
inline constexpr std::size_t min_prefaulted_bytes = 6 * MiB;
// A fast writer fills a granule in the first. The second is the longest nap while the program takes page faults.
inline constexpr Time shortest_nap = 100us, longest_nap_among_faults = 2ms;
// A fill is taken to go on for this long after it was last seen to.
inline constexpr Time fill_life = 20ms;
// It rests this many times as long as it has worked: during a fill, and while it finds nothing.
inline constexpr int rest_in_fill = 2, rest_otherwise = 40;
// Huge pages that a fork has split are joined after this long, and then ever more rarely while a child shares some.
inline constexpr Time first_gap_after_fork = 250ms;
// It ends after this long with nothing to do.
inline constexpr Time thread_life = 10s;

}  // namespace hf::density::tuning

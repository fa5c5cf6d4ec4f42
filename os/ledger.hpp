// What the processes of a device group hold on one GPU: a file of shared memory, with a slot for each.
//
// A member owns its slot by a lock on the open file, which only its mapping keeps open. So it needs no descriptor, and
// the kernel frees the slot however the process ends. The figures themselves are atomics, and no lock guards them.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "core/size.hpp"
#include "core/text.hpp"

namespace hf::ledger {

struct alignas(64) Slot {
  std::atomic<std::uint64_t> pid;          // 0 if it is vacant.
  std::atomic<std::uint64_t> limit_bytes;  // 0 for none.
  std::atomic<std::uint64_t> used_bytes;   // With the cache.
  std::atomic<std::uint64_t> cached_bytes;
  std::atomic<std::uint64_t> wanted_bytes;  // By charges that are being decided.
};

struct Totals {
  std::size_t members = 0, used_bytes = 0, cached_bytes = 0, wanted_bytes = 0;
  std::size_t limit_bytes = unlimited, largest_limit_bytes = 0;

  std::size_t live_bytes() const noexcept { return saturating_minus(used_bytes, cached_bytes); }
};

struct Ledger {
  static constexpr std::size_t max_members = 1023;

  std::atomic<std::uint32_t> last_request;  // For the caches to be emptied. A futex.
  std::atomic<std::uint32_t> slots_used;    // The rest have never been taken.
  std::array<Slot, max_members> all_slots;

  std::span<Slot> slots() noexcept { return {all_slots.data(), std::min<std::size_t>(slots_used, max_members)}; }

  // With members that have ended, until `look` has noticed.
  Totals totals() noexcept;
};

inline constexpr std::size_t max_path_bytes = 256, gpu_id_digits = 32;

// This user's folder, which nobody else can enter. In it, a file is named by its GPU's UUID in hexadecimal, a dash and
// its group, which is empty for all processes on the GPU. Returns an errno value, and 0 for none. These two allocate.
enum class IfMissing : bool { fail, create };
int find_folder(Writer& path, IfMissing if_missing) noexcept;
void remove_unused_files(const char* folder) noexcept;

struct Membership {
  Ledger* ledger = nullptr;
  Slot* slot = nullptr;
  int error = 0;
};

// For the life of the process. Without a limit of its own, it takes the group's. A forked child has neither the slot
// nor the mapping.
Membership join(const char* path, std::size_t limit_bytes) noexcept;

// Vacates the slots of members that have ended, and adds up the others.
std::optional<Totals> look(const char* path) noexcept;

}  // namespace hf::ledger

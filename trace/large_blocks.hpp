// The largest of the live host blocks, whose resident part is measured along with the process. A block that is hardly
// touched would otherwise pass for the holder of the peak.
#pragma once

#include <array>
#include <atomic>

#include "core/span.hpp"

namespace hf::trace::large_blocks {

inline constexpr std::size_t min_bytes = 8 * MiB;

// A block that finds its slot taken goes unmeasured. A race costs one measurement.
struct Slot {
  std::atomic<std::uintptr_t> start;
  std::atomic<std::size_t> size, resident_bytes;  // The latter as last recorded.
};

inline constinit std::array<Slot, 256> slots{};

inline Slot& slot_of(const void* block) noexcept { return slots[to_number(block) * 0x9e3779b97f4a7c15 >> 56U]; }

inline void add(const void* block, std::size_t size) noexcept {
  Slot& slot = slot_of(block);
  if (slot.start != 0 && slot.size > size) return;
  slot.size = slot.resident_bytes = size;
  slot.start = to_number(block);
}

inline void remove(const void* block) noexcept {
  if (Slot& slot = slot_of(block); slot.start.load(std::memory_order_relaxed) == to_number(block)) slot.start = 0;
}

}  // namespace hf::trace::large_blocks

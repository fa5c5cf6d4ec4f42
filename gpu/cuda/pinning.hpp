// The driver's half of settling: registering and unregistering settled ranges.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/cuda/contexts.hpp"
#include "host/pages/settled.hpp"

namespace hf::pinning {

// For hugefirst_settle. The range has no record yet.
settled::PinResult pin_for_program(std::uintptr_t start, std::size_t size, const Context& context) noexcept;

enum class Which { any, watched };

// Unpins the ranges that overlap this one. Watched ones are then never pinned again.
void unpin(std::uintptr_t start, std::size_t size, Which which) noexcept;

// Whether an address is in a block that is pinned on copy, and whether it is pinned now, or being so.
enum class Sighting { not_watched, pageable, pinned };
Sighting sight(std::uintptr_t address) noexcept;

// Before a copy to or from a device that we keep to the rules of pageable memory. Pins a block once half is copied.
void before_copy(std::uintptr_t address, std::size_t size) noexcept;

// Inside a device_sync::NoSyncScope, before a capture begins.
void unpin_all_copied() noexcept;

// The program copies in a way that we cannot follow.
void stop_pinning_on_copy() noexcept;

// Charges the pin budget. Cached blocks give way, and then those that were pinned on copy, the least recently used
// first.
[[nodiscard]] bool charge(std::size_t bytes, std::size_t limit_bytes) noexcept;

void release_freed_blocks_now() noexcept;

// This waits for the device.
inline void release_freed_blocks() noexcept {
  if (settled::has_freed_ranges.load(std::memory_order_relaxed)) release_freed_blocks_now();
}

void unpin_discarded_now() noexcept;

// Before each intercepted call: ends the pinning of blocks whose pages the program has discarded.
inline void unpin_discarded() noexcept {
  if (settled::has_ranges_to_undo.load(std::memory_order_relaxed)) unpin_discarded_now();
}

// The program has itself unregistered what hugefirst_settle pinned.
void note_unregistered(std::uintptr_t start) noexcept;

void forget_context(const Context& context) noexcept;

}  // namespace hf::pinning

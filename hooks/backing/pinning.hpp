// The driver's half of settling: registering and unregistering settled ranges.
#pragma once

#include <cstddef>
#include <cstdint>

#include "hooks/backing/contexts.hpp"
#include "hooks/backing/settled.hpp"

namespace hf::pinning {

// For hugefirst_settle. The range has no record yet.
settled::PinResult pin_for_program(std::uintptr_t start, std::size_t size, const Context& context) noexcept;

enum class Which { any, watched };

// Unpins the ranges that overlap this one. Watched ones are then never pinned again.
void unpin(std::uintptr_t start, std::size_t size, Which which) noexcept;

// Before a copy that we can keep to the rules of pageable memory. Pins the block once half of it has been copied.
// Returns whether the address is in a watched block, which another thread may pin at any moment.
bool before_copy(std::uintptr_t address, std::size_t size) noexcept;

// Inside a quiet::Period, before a capture begins.
void unpin_all_copied() noexcept;

// The program copies in a way that we cannot follow.
void stop_pinning_on_copy() noexcept;

std::size_t bytes_pinned_on_copy() noexcept;
bool unpin_least_recently_copied() noexcept;

void release_freed_blocks_now() noexcept;

// At the start of every intercepted call.
inline void release_freed_blocks() noexcept {
  if (settled::has_freed_ranges.load(std::memory_order_relaxed)) release_freed_blocks_now();
}

// The program has itself unregistered what hugefirst_settle pinned.
void note_unregistered(std::uintptr_t start) noexcept;

void forget_context(const Context& context) noexcept;

}  // namespace hf::pinning

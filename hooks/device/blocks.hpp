// The device blocks that we know of, live and cached. Bookkeeping only: nothing here calls the driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/policy.hpp"
#include "hooks/backing/contexts.hpp"

namespace hf::device {

struct Block {
  CUdeviceptr address = 0;  // An array's handle stands in for one.
  std::size_t size = 0;     // As the driver knows it.
  std::size_t charge = 0;   // Against the device's budget.
  Context context;          // Has only a device where the block outlives contexts.
  Policy policy;
  std::uint32_t flags = 0;   // HUGEFIRST_BLOCK_*
  bool is_reusable = false;  // A plain block that nobody outside can tell from its successor.
};

namespace blocks {

inline constexpr std::size_t max_cached_blocks = 4096;

// Told of a block that the driver no longer has, and of whether the program still held it.
using Gone = void (*)(const Block&, bool was_live) noexcept;

// False without memory. A block that stood at the same address has been freed behind our back, and is gone.
[[nodiscard]] bool add(const Block& block, Gone gone) noexcept;

std::optional<Block> find_live(CUdeviceptr address) noexcept;

struct Freeing {
  enum class State { unknown, was_live, was_freed } state = State::unknown;
  Block block;
};

// The first step of a free. A block that was live has to be passed on to cache or erase.
Freeing begin_free(CUdeviceptr address) noexcept;
void erase(CUdeviceptr address) noexcept;
// Returns whether the device's cache is now over this size, or has too many blocks.
bool cache(CUdeviceptr address, std::size_t capacity_bytes) noexcept;

struct Reuse {
  std::optional<Block> block;
  bool was_near_miss = false;  // Its class had blocks, all too small.
};

// Makes a cached block live again, with the policy and flags of `wanted`.
Reuse reuse(const Block& wanted, std::size_t alignment) noexcept;

// Takes the least recently used block out, if the device's cache is over this size or has too many blocks.
std::optional<Block> evict(int device, std::size_t capacity_bytes) noexcept;
std::size_t cached_bytes(int device) noexcept;

enum class Use { look, share };

// For a call about any address inside a block. False if the program has freed it. Sharing ends its reuse.
bool note_use(CUdeviceptr address, Use use) noexcept;

void forget_context(const Context& context, Gone gone) noexcept;

}  // namespace blocks
}  // namespace hf::device

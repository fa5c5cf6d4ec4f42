// The cache of pinned blocks, ours and the driver's.
#pragma once

#include <algorithm>

#include "gpu/cuda/cache.hpp"
#include "gpu/pin_budget.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::pinned {

// A child shares the blocks that were live when it was forked, and must not see them reused.
inline constinit std::atomic<std::uint32_t> forks = 0;

struct Memory {
  static constexpr Space space = Space::pinned;
  static constexpr BlockCache& blocks = pinned_blocks;
  static constexpr int device = device_sync::any_device;
  static constexpr auto eviction_need = device_sync::Need::for_memory;
  static constexpr bool empties_on_failure = false;

  static int shelf() noexcept { return 0; }
  static bool has_cache() noexcept { return driver.cuCtxGetId.address != nullptr; }
  static std::size_t capacity_bytes() noexcept { return std::min(GiB, machine::first_memory_bytes() / 32); }
  static bool may_keep(const Block& block) noexcept { return block.forks == forks; }
  static CUresult wait(const Block& /*block*/) noexcept { return waits::for_all(); }

  static CUresult free(const Block& block) noexcept {
    if (block.maker != Maker::us) return driver.cuMemFreeHost(to_pointer(block.address));
    const UsingContext use(block.context.handle);
    return driver.cuMemHostUnregister(to_pointer(block.address));
  }

  static void refund(const Block& block) noexcept {
    if (block.maker == Maker::us) os::unmap(to_pointer(block.address), block.charge);
    pin_budget::budget.refund(block.charge);
  }
};

using Cache = hf::Cache<Memory>;
inline constexpr Cache cache;

}  // namespace hf::pinned

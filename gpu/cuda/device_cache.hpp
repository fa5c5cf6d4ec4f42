// The cache of one GPU.
#pragma once

#include "gpu/cuda/cache.hpp"
#include "gpu/cuda/devices.hpp"

namespace hf::device {

struct Memory {
  static constexpr Space space = Space::device;
  static constexpr BlockCache& blocks = device_blocks;
  static constexpr auto eviction_need = device_sync::Need::routine;
  // A failed context fails every later call too, which a hit would hide.
  static constexpr bool empties_on_failure = true;

  // One that Device::get knows.
  explicit Memory(int ordinal) noexcept : device(ordinal), gpu(*Device::get(ordinal)) {}

  int shelf() const noexcept { return device; }
  bool has_cache() const noexcept { return gpu.has_cache(); }
  std::size_t capacity_bytes() const noexcept { return gpu.cache_capacity_bytes(); }
  static bool may_keep(const Block& /*block*/) noexcept { return true; }
  static CUresult wait(const Block& block) noexcept { return waits::with_peers(block.context); }
  static CUresult free(const Block& block) noexcept { return driver.cuMemFree_v2(block.address); }
  static void refund(const Block& block) noexcept { Device::get(block.context.device)->refund(block.charge); }

  int device;
  Device& gpu;
};

using Cache = hf::Cache<Memory>;

}  // namespace hf::device

#include "gpu/cuda/device_cache.hpp"

#include "gpu/cuda/waits.hpp"

namespace hf::device::cache {
namespace {

// Other processes fill the device too, and a program whose every request hits would never notice.
constexpr std::uint32_t frees_between_checks = 4096;

}  // namespace

bool is_on(const Device& device) noexcept {
  return device.has_cache() && !device_sync::is_caching_stopped.load(std::memory_order_relaxed);
}

bool keep(const Block& block) noexcept {
  Device& device = *Device::get(block.context.device);
  const std::size_t capacity = device.cache_capacity_bytes();
  if (!block.is_reusable || block.charge > capacity || !is_on(device)) return false;
  if (const CUresult result = waits::with_peers(block.context); result != CUDA_SUCCESS) {
    // A failed context fails every later call too, which a hit would hide.
    if (result != waits::sync_forbidden) shrink(block.context.device, 0);
    return false;
  }
  if (device_blocks.cache(block.address, capacity)) shrink(block.context.device, capacity);
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint32_t frees = 0;
  if (++frees % frees_between_checks == 0) check_room(device, block.context.device);
  return true;
}

bool shrink(int ordinal, std::size_t capacity_bytes, device_sync::Need need) noexcept {
  const device_sync::SyncGuard guard(ordinal, need);
  bool has_freed = false;
  while (const auto block = guard ? device_blocks.evict(ordinal, capacity_bytes) : std::nullopt) {
    driver.cuMemFree_v2(block->address);
    Device::get(ordinal)->refund(block->charge);
    has_freed = true;
  }
  return has_freed;
}

void check_room(Device& device, int ordinal) noexcept {
  if (!is_on(device) || device_sync::is_forbidden()) return;
  device.look_at_free_bytes();
  if (device.cache_capacity_bytes() == 0) shrink(ordinal, 0);
}

}  // namespace hf::device::cache

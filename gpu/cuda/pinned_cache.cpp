#include "gpu/cuda/pinned_cache.hpp"

#include <algorithm>

#include "gpu/cuda/waits.hpp"
#include "gpu/pin_budget.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/counters.hpp"

namespace hf::pinned {

void account_gone(const Block& block, bool was_live) noexcept {
  if (block.maker == Maker::us) os::unmap(to_pointer(block.address), block.charge);
  pin_budget::budget.refund(block.charge);
  if (was_live) remove_bytes(Space::pinned, block.size);
}

CUresult really_free(const Block& block) noexcept {
  if (block.maker != Maker::us) return driver.cuMemFreeHost(to_pointer(block.address));
  const UsingContext use(block.context.handle);
  return driver.cuMemHostUnregister(to_pointer(block.address));
}

namespace cache {
namespace {

std::size_t capacity() noexcept { return std::min(GiB, machine::first_memory_bytes() / 32); }

}  // namespace

bool is_on() noexcept {
  return driver.cuCtxGetId.address != nullptr && !device_sync::is_caching_stopped.load(std::memory_order_relaxed);
}

bool keep(const Block& block) noexcept {
  if (!block.is_reusable || block.forks != forks || block.charge > capacity() || !is_on()) return false;
  if (waits::for_all() != CUDA_SUCCESS) return false;
  if (pinned_blocks.cache(block.address, capacity())) shrink(capacity());
  return true;
}

bool shrink(std::size_t capacity_bytes) noexcept {
  const device_sync::SyncGuard guard(device_sync::any_device, device_sync::Need::for_memory);
  bool has_freed = false;
  while (const auto block = guard ? pinned_blocks.evict(0, capacity_bytes) : std::nullopt) {
    really_free(*block);
    account_gone(*block, false);
    has_freed = true;
  }
  return has_freed;
}

}  // namespace cache
}  // namespace hf::pinned

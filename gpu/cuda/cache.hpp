// Freed device or pinned blocks, kept whole for the next request of their class, and the accounts of all such blocks.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <functional>

#include "gpu/block_cache.hpp"
#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/driver_call.hpp"
#include "gpu/cuda/waits.hpp"
#include "runtime/counters.hpp"

namespace hf {

// `Memory` says how one space differs:
//   space, blocks          its counters and its records
//   device, shelf()        the device that its frees disturb, and its part of the records
//   eviction_need          how urgent it is to get back within the capacity
//   empties_on_failure     whether a wait that fails ends all that is cached
//   has_cache(), capacity_bytes(), may_keep(block)
//   wait(block)            waits as the driver's free would
//   free(block)            the driver's free
//   refund(block)          for a block that the driver no longer has
template <class Memory>
class Cache : public Memory {
 public:
  using Memory::blocks;
  using Memory::Memory;
  using Memory::space;

  bool is_on() const noexcept {
    return this->has_cache() && !device_sync::is_caching_stopped.load(std::memory_order_relaxed);
  }

  static void count_live(const Block& block, int sign) noexcept {
    count_block(space, block.context.device, block.size, sign);
  }

  static void account_gone(const Block& block, bool was_live) noexcept {
    Memory::refund(block);
    if (was_live) count_live(block, -1);
  }

  // For a block that the driver has just made, and that has been charged.
  static void account_live(const Block& block) noexcept {
    count_live(block, 1);
    record(block);
  }

  static DriverAllocation hand_out(const Block& block, bool was_cache_hit = false) noexcept {
    count_placement(space, block.flags);
    return {CUDA_SUCCESS, to_pointer(block.address), block.size, block.flags, was_cache_hit};
  }

  static BlockCache::Reuse reuse(const Block& wanted, std::size_t alignment,
                                 std::size_t max_charge = unlimited) noexcept {
    if (!wanted.is_reusable || device_sync::is_forbidden()) return {};
    const BlockCache::Reuse found = blocks.reuse(wanted, alignment, max_charge);
    if (found.block) {
      count(space, Counter::cache_hits);
      count_live(*found.block, 1);
    }
    return found;
  }

  // Makes a call, and once more if giving back the cache could help. That is done even during a capture: without the
  // cache, the program's call would have had this memory.
  template <class Make>
  CUresult retrying(Make make) const noexcept {
    return retrying(
        make, [] { return true; }, std::identity{});
  }

  // `could_help` spares a hopeless call the wait. `insist` may go on trying, while the cache stays empty.
  template <class Make, class CouldHelp, class Insist>
  CUresult retrying(Make make, CouldHelp could_help, Insist insist) const noexcept {
    const std::uint64_t departures = blocks.contents(this->shelf()).departures;
    const CUresult result = make();
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    const BlockCache::Closure closure(blocks, this->shelf());
    if (!could_help()) return result;
    shrink(0, device_sync::Need::for_memory);
    return insist(wait_for_evictions() != departures ? make() : result);
  }

  // For those of other threads. Returns the count of departures.
  std::uint64_t wait_for_evictions() const noexcept {
    while (true) {
      const BlockCache::Contents now = blocks.contents(this->shelf());
      if (now.leaving_bytes == 0) return now.departures;
      usleep(100);
    }
  }

  // For a block that begin_free found live. Waits as the driver would, and keeps it. False if it has to be freed.
  bool keep(const Block& block) const noexcept {
    const std::size_t capacity = this->capacity_bytes();
    if (!block.is_reusable || block.charge > capacity || !is_on() || !Memory::may_keep(block)) return false;
    if (const CUresult result = Memory::wait(block); result != CUDA_SUCCESS) {
      if (Memory::empties_on_failure && result != waits::sync_forbidden) shrink(0);
      return false;
    }
    count_live(block, -1);
    const BlockCache::Shelved shelved = blocks.cache(block.address, capacity);
    if (shelved == BlockCache::Shelved::over) shrink(capacity);
    if (shelved == BlockCache::Shelved::closed) count_live(block, 1);
    return shelved != BlockCache::Shelved::closed;
  }

  // For such a block that is not kept. It stays the program's if `free` fails.
  template <class Free>
  static CUresult release(const Block& block, Free free) noexcept {
    // Erased first: the driver may give the address to another thread before the call returns.
    blocks.erase(block.address);
    const CUresult result = free();
    result == CUDA_SUCCESS ? account_gone(block, true) : record(block);
    return result;
  }

  // Really frees blocks until the cache is within a size. That waits for the device.
  void shrink(std::size_t capacity_bytes, device_sync::Need need = Memory::eviction_need) const noexcept {
    std::size_t tries = blocks.contents(this->shelf()).blocks;
    if (tries == 0) return;
    const device_sync::SyncGuard guard(this->device, need);
    for (; guard && tries != 0; --tries) {
      const auto block = blocks.evict(this->shelf(), capacity_bytes);
      if (!block) break;
      const CUresult result = Memory::free(*block);
      const bool is_gone = result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE ||
                           result == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
      if (is_gone) account_gone(*block, false);
      blocks.finish_eviction(*block, is_gone ? BlockCache::Evicted::is_gone : BlockCache::Evicted::is_stuck);
    }
  }

  // For a charged block that nobody has seen. It goes with the next eviction, since a free would wait for the device.
  static void discard(const Block& block) noexcept {
    if (blocks.discard(block)) return;
    Memory::free(block);
    account_gone(block, false);
  }

  static void forget_context(const Context& context) noexcept { blocks.forget_context(context, account_gone); }

 private:
  // A block that cannot be recorded is left uncounted, as if the driver had made it.
  static void record(Block block) noexcept {
    if (blocks.add(block, account_gone)) return;
    block.maker = Maker::the_driver;
    account_gone(block, true);
  }
};

}  // namespace hf

#include "gpu/cuda/basic_blocks.hpp"

#include "core/device_sizes.hpp"
#include "gpu/cuda/cache_keeper.hpp"
#include "gpu/cuda/obtain.hpp"
#include "gpu/cuda/p2p.hpp"
#include "runtime/config.hpp"

namespace hf::device {
namespace {

enum class Effort { once, insisting };

CUresult ask_driver(Obtainer& obtainer, std::size_t size, Effort effort, Block& block) noexcept {
  block.size = size;
  block.charge = device_sizes::footprint(size);
  const auto make = [&] { return driver.cuMemAlloc_v2(&block.address, size); };
  return effort == Effort::once ? obtainer.once(block.charge, make) : obtainer.insisting(block.charge, make);
}

CUresult obtain(Obtainer& obtainer, std::size_t fallback_size, Block& block) noexcept {
  const CUresult result = ask_driver(obtainer, block.size, Effort::insisting, block);
  if (result != CUDA_ERROR_OUT_OF_MEMORY || fallback_size == block.size) return result;
  block.flags = HUGEFIRST_BLOCK_FELL_BACK;
  block.is_reusable = false;
  return ask_driver(obtainer, fallback_size, Effort::once, block);
}

void give_back(const Block& block) noexcept {
  const Cache cache(block.context.device);
  Cache::discard(block);
  keeper::note_cached(cache);
}

// We hand out only the driver's own base pointers, so the one way to more alignment is a page of the block's own.
CUresult realign(Obtainer& obtainer, std::size_t alignment, Block& block) noexcept {
  if (block.address % alignment == 0) return CUDA_SUCCESS;
  give_back(block);
  const CUresult result = ask_driver(obtainer, round_up(block.size, device_sizes::page), Effort::insisting, block);
  if (result != CUDA_SUCCESS || block.address % alignment == 0) return result;
  give_back(block);
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

DriverAllocation allocate_basic(const hugefirst_request& request, const Context& context) noexcept {
  Block block{.context = context, .policy = Policy{request.policy}};
  if (Device::get(context.device) == nullptr || request.size == 0 || request.size > max_block_bytes) {
    // For the driver's own error.
    const CUresult result = driver.cuMemAlloc_v2(&block.address, request.size);
    return {result, to_pointer(block.address)};
  }

  const Cache cache(context.device);
  const Pages pages = pages_for(block.policy, request.size, config.threshold_bytes);
  const std::size_t alignment = std::max(request.alignment, block.policy.is_p2p() ? device_sizes::p2p_page : 1);
  block.size = device_sizes::for_policy(request.size, pages, block.policy);
  block.flags = pages == Pages::normal ? 0 : HUGEFIRST_BLOCK_HUGE;
  block.variant = (block.policy.is_p2p() ? 1U : 0U) | (pages == Pages::normal ? 0U : 2U);
  block.is_reusable = !block.policy.is_off() && cache.is_on();

  const BlockCache::Reuse reuse = Cache::reuse(block, alignment);
  if (reuse.block) return Cache::hand_out(*reuse.block, true);
  // The driver sets this much aside anyway, and the block can then serve every size that takes as much.
  if (reuse.was_near_miss) block.size = device_sizes::footprint(block.size);

  Obtainer obtainer(cache);
  const std::size_t fallback_size =
      pages == Pages::huge_or_normal ? device_sizes::for_policy(request.size, Pages::normal, block.policy) : block.size;
  CUresult result = obtain(obtainer, fallback_size, block);
  if (result == CUDA_SUCCESS) result = realign(obtainer, alignment, block);
  if (result != CUDA_SUCCESS) {
    obtainer.report_refusal(request.size);
    return {result};
  }
  if (block.policy.is_p2p() && p2p::prepare(block.address, context)) block.flags |= HUGEFIRST_BLOCK_P2P;
  Cache::account_live(block);
  keeper::note_growth(cache);
  return Cache::hand_out(block);
}

}  // namespace hf::device

#include "gpu/pin_budget.hpp"

#include "gpu/block_cache.hpp"
#include "gpu/cuda/pinning.hpp"

namespace hf::pin_budget {

bool charge(std::size_t bytes, std::size_t limit_bytes) noexcept {
  if (budget.charge_within(limit_bytes, bytes)) return true;
  const auto excess = [&] { return saturating_minus(budget.used_bytes() + bytes, limit_bytes); };
  // Nothing gives way in vain.
  if (bytes > limit_bytes || excess() > pinned_blocks.cached_bytes(0) + pinning::bytes_pinned_on_copy()) return false;
  shrink_cache(saturating_minus(pinned_blocks.cached_bytes(0), excess()));
  while (!budget.charge_within(limit_bytes, bytes)) {
    if (!pinning::unpin_least_recently_copied()) return false;
  }
  return true;
}

}  // namespace hf::pin_budget

// Getting memory from the driver within a device's limit and reserve, and accounting for it until it is gone.
#pragma once

#include "gpu/cuda/device_cache.hpp"
#include "runtime/counters.hpp"

namespace hf::device {

class Obtainer {
 public:
  Obtainer(Device& device, int ordinal) noexcept : device_(device), ordinal_(ordinal) {}

  // Charges the bytes and makes the call. The charge stays only if it succeeds.
  template <class Make>
  CUresult once(std::size_t charge, Make make) noexcept {
    refusal_ = device_.charge(charge);
    if (refusal_ != Device::Refusal::none) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult result = make();
    if (result != CUDA_SUCCESS) device_.refund(charge);
    return result;
  }

  // The same, and once more if giving back the cache could help.
  template <class Make>
  CUresult insisting(std::size_t charge, Make make) noexcept {
    const CUresult result = once(charge, make);
    return result == CUDA_ERROR_OUT_OF_MEMORY && cache::empty_for_memory(ordinal_) ? once(charge, make) : result;
  }

  // When the request has finally failed.
  void report_refusal(std::size_t asked_bytes) noexcept { device_.report(refusal_, asked_bytes); }

 private:
  Device& device_;
  int ordinal_;
  Device::Refusal refusal_ = Device::Refusal::none;
};

inline void account_gone(const Block& block, bool was_live) noexcept {
  Device::get(block.context.device)->refund(block.charge);
  if (was_live) remove_bytes(Space::device, block.size);
}

// Records a block that has been charged. One that cannot be recorded is left uncounted, and the driver will free it.
inline void account_live(const Block& block) noexcept {
  add_bytes(Space::device, block.size);
  if (!device_blocks.add(block, account_gone)) account_gone(block, true);
}

}  // namespace hf::device

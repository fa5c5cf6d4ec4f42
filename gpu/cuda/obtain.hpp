// Getting memory from the driver within a device's limit and reserve.
#pragma once

#include "gpu/cuda/device_cache.hpp"

namespace hf::device {

class Obtainer {
 public:
  explicit Obtainer(const Cache& cache) noexcept : cache_(cache) {}

  // Charges the bytes and makes the call. The charge stays only if it succeeds.
  template <class Make>
  CUresult once(std::size_t charge, Make make) noexcept {
    refusal_ = cache_.gpu.charge(charge);
    if (refusal_ != Device::Refusal::none) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult result = make();
    if (result != CUDA_SUCCESS) cache_.gpu.refund(charge);
    return result;
  }

  // The same, and once more if giving back the cache could help, or those of the group's other members.
  template <class Make>
  CUresult insisting(std::size_t charge, Make make) noexcept {
    if (charge > cache_.gpu.total_bytes()) return once(charge, make);
    const auto attempt = [&] { return once(charge, make); };
    return cache_.retrying(attempt, [&](CUresult result) {
      // A member whose cache was empty when it was asked may have filled it since.
      for (int round = 0; round < 8 && result == CUDA_ERROR_OUT_OF_MEMORY && cache_.gpu.share().make_room(charge);
           ++round)
        result = attempt();
      return result;
    });
  }

  // When the request has finally failed.
  void report_refusal(std::size_t asked_bytes) noexcept { cache_.gpu.report(refusal_, asked_bytes); }

 private:
  const Cache& cache_;
  Device::Refusal refusal_ = Device::Refusal::none;
};

}  // namespace hf::device

// Getting memory from the driver within a device's limit and reserve.
#pragma once

#include "gpu/cuda/device_cache.hpp"
#include "os/syscall.hpp"

namespace hf::device {

// Makes a call that needs at least this much, and again while giving back caches could help: ours, then other
// processes'.
template <class Make>
CUresult make_with_room(const Cache& cache, std::size_t bytes, Make make) noexcept {
  // For a process that is stopped, or whose device stays busy.
  constexpr std::chrono::seconds patience(5);
  const auto could_help = [&] { return cache.gpu.could_fit_without_caches(bytes); };
  const auto is_any_loose = [&] {
    return cache.gpu.share().others_loose_bytes() + cache.gpu.neighbours().others_loose_bytes() != 0;
  };
  // Another process may give its cache back at any moment, even between a failure and our look at it.
  return cache.retrying(make, could_help, [&](CUresult result) {
    cache.gpu.meet_neighbours();
    const auto deadline = os::monotonic_time() + patience;
    const bool has_company = cache.gpu.neighbours() && cache.gpu.neighbours().totals().members > 1;
    while (has_company && result == CUDA_ERROR_OUT_OF_MEMORY && os::monotonic_time() < deadline) {
      const bool was_any_loose = is_any_loose();
      if (was_any_loose) cache.gpu.neighbours().request_room();
      result = make();
      if (result != CUDA_ERROR_OUT_OF_MEMORY || !could_help() || (!was_any_loose && !is_any_loose())) break;
    }
    return result;
  });
}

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

  template <class Make>
  CUresult insisting(std::size_t charge, Make make) noexcept {
    return make_with_room(cache_, charge, [&] { return once(charge, make); });
  }

  // When the request has finally failed.
  void report_refusal(std::size_t asked_bytes) noexcept { cache_.gpu.report(refusal_, asked_bytes); }

 private:
  const Cache& cache_;
  Device::Refusal refusal_ = Device::Refusal::none;
};

}  // namespace hf::device

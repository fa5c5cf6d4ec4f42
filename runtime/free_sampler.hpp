// Which freed blocks to ask the kernel about. That takes microseconds, and a program may free them by the thousand.
#pragma once

#include <atomic>
#include <cstdint>

namespace hf {

class FreeSampler {
 public:
  explicit constexpr FreeSampler(std::uint64_t always_chosen) noexcept : always_chosen_(always_chosen) {}

  bool chooses_next() noexcept {
    // A prime, so that it does not fall in step with a loop.
    constexpr std::uint64_t stride = 61;
    const std::uint64_t number = frees_++;
    return number < always_chosen_ || number % stride == 0;
  }

 private:
  std::uint64_t always_chosen_;
  std::atomic<std::uint64_t> frees_ = 0;
};

}  // namespace hf

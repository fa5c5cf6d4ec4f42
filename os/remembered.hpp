// An answer of the kernel's that is asked for once. Threads that race may each ask.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace hf {

class Remembered {
 public:
  template <class Ask>
  auto get(Ask ask) noexcept {
    std::size_t value = value_.load(std::memory_order_relaxed);
    if (value == unknown) value_ = value = static_cast<std::size_t>(ask());
    return static_cast<decltype(ask())>(value);
  }

  void forget() noexcept { value_ = unknown; }

 private:
  static constexpr std::size_t unknown = SIZE_MAX;

  std::atomic<std::size_t> value_ = unknown;
};

}  // namespace hf

// Bytes charged against a limit, where memory is obtained.
#pragma once

#include <atomic>
#include <cstddef>

#include "os/check.hpp"
#include "runtime/own_record.hpp"

namespace hf {

class Budget {
 public:
  explicit constexpr Budget(Space space) noexcept : space_(space) {}

  // Once.
  void set_limit(std::size_t bytes) noexcept {
    limit_bytes_ = bytes;
    if (is_limited()) own_record.budgets[space_].limit_bytes += bytes;
  }

  std::size_t limit_bytes() const noexcept { return limit_bytes_; }
  std::size_t used_bytes() const noexcept { return used_bytes_.load(std::memory_order_relaxed); }
  bool is_limited() const noexcept { return limit_bytes_ != unlimited; }

  [[nodiscard]] bool charge(std::size_t bytes) noexcept { return charge_within(limit_bytes_, bytes); }

  [[nodiscard]] bool charge_within(std::size_t limit, std::size_t bytes) noexcept {
    std::size_t used = used_bytes();
    do {
      if (bytes > saturating_minus(limit, used)) return false;
    } while (!used_bytes_.compare_exchange_weak(used, used + bytes, std::memory_order_relaxed));
    own_record.budgets[space_].used_bytes.fetch_add(bytes, std::memory_order_relaxed);
    return true;
  }

  void refund(std::size_t bytes) noexcept {
    HF_ASSERT(bytes <= used_bytes());
    used_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
    own_record.budgets[space_].used_bytes.fetch_sub(bytes, std::memory_order_relaxed);
  }

 private:
  Space space_;
  std::size_t limit_bytes_ = unlimited;
  std::atomic<std::size_t> used_bytes_ = 0;
};

}  // namespace hf

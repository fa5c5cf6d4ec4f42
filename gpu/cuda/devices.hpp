// Each GPU's limit, reserve and room for a cache.
#pragma once

#include <cstddef>
#include <optional>

#include "gpu/cuda/contexts.hpp"
#include "gpu/group_share.hpp"
#include "runtime/budget.hpp"

namespace hf::device {

class Device {
 public:
  // Null for an ordinal that the driver does not know.
  static Device* get(int ordinal) noexcept;

  std::size_t total_bytes() const noexcept { return total_bytes_; }
  std::size_t reserve_bytes() const noexcept { return reserve_bytes_; }
  const Budget& budget() const noexcept { return budget_; }
  const GroupShare& share() const noexcept { return share_; }

  // All of this user's processes on the GPU. They have no common limit, and only ask each other for their caches.
  // A process joins them when it first has a cache, or runs out of memory.
  const GroupShare& neighbours() const noexcept {
    static constinit const GroupShare none;
    return has_met_neighbours_.load(std::memory_order_acquire) ? neighbours_ : none;
  }
  void meet_neighbours() noexcept;

  // The limit and what counts against it: the group's, or this process's if it is in none.
  ledger::Totals totals() const noexcept;

  static void leave_groups_in_child() noexcept;

  // DEVICE_CACHE, or 0 while less than a tenth of the device is free.
  std::size_t cache_capacity_bytes() const noexcept {
    return is_tight_.load(std::memory_order_relaxed) ? 0 : cache_bytes_;
  }
  bool has_cache() const noexcept { return cache_bytes_ != 0; }

  // Asks the driver how much is free, through any context on this device.
  std::optional<std::size_t> look_at_free_bytes() noexcept;
  void note_free_bytes(std::size_t bytes) noexcept {
    is_tight_.store(bytes < total_bytes_ / 10, std::memory_order_relaxed);
    used_at_last_look_.store(budget_.used_bytes(), std::memory_order_relaxed);
  }

  // Asks only once our own use has moved by a hundredth of the device, or now and then while it is nearly full.
  void keep_up_with_free_bytes() noexcept;

  // False only where that is certain.
  bool could_fit_without_caches(std::size_t bytes) noexcept;
  void note_pooled(std::size_t bytes) noexcept { pooled_bytes_.fetch_add(bytes, std::memory_order_relaxed); }

  enum class Refusal { none, limit, reserve };

  [[nodiscard]] Refusal charge(std::size_t bytes) noexcept;
  void refund(std::size_t bytes) noexcept {
    share_.refund(bytes);
    budget_.refund(bytes);
  }

  // Counts a refusal that giving back the cache did not cure, and says so the first time.
  void report(Refusal refusal, std::size_t asked_bytes) noexcept;

 private:
  void tell_of_group(int error) noexcept;

  std::atomic<bool> is_known_ = false, has_met_neighbours_ = false;
  std::atomic<bool> is_tight_ = false;
  std::atomic<std::size_t> used_at_last_look_ = unlimited;
  std::atomic<std::size_t> pooled_bytes_ = 0;  // Ever taken from pools, which may still hold it.
  int ordinal_ = 0;
  std::size_t total_bytes_ = 0;
  std::size_t reserve_bytes_ = 0;
  std::size_t cache_bytes_ = 0;
  Budget budget_{Space::device};
  GroupShare share_, neighbours_;
};

}  // namespace hf::device

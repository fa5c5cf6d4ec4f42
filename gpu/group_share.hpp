// This process's share of the limit that its group has on one GPU.
#pragma once

#include <chrono>

#include "os/ledger.hpp"

namespace hf {

class GroupShare {
 public:
  // Returns an errno value, and 0 for none. Without it, the process is in no group and every charge succeeds.
  int join(std::string_view path, std::size_t limit_bytes) noexcept;
  void forget_in_child() noexcept { membership_ = {}; }
  explicit operator bool() const noexcept { return membership_.seat != nullptr; }

  [[nodiscard]] bool charge(std::size_t bytes) noexcept;
  void refund(std::size_t bytes) const noexcept;

  // These four are for a member.
  ledger::Totals totals() const noexcept;
  std::atomic<std::uint64_t>& cached_bytes() const noexcept { return membership_.seat->cached_bytes; }
  std::optional<std::uint32_t> wait_for_request(std::chrono::nanoseconds time) const noexcept;
  void answer(std::uint32_t request) const noexcept { membership_.seat->answered_request = request; }

  // Has the other members empty their caches. Returns whether a charge that failed is worth trying again.
  bool make_room(std::size_t bytes) const noexcept;

 private:
  ledger::Membership membership_;
  std::array<char, ledger::max_path_bytes> path_{};
};

}  // namespace hf

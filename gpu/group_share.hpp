// This process's place in a group on one GPU: its share of the limit, and the requests for its cache.
#pragma once

#include <chrono>

#include "os/ledger.hpp"

namespace hf {

class GroupShare {
 public:
  // Returns an errno value, and 0 for none. Without it, the process is in no group and every charge succeeds.
  int join(std::string_view path, std::size_t limit_bytes) noexcept;
  void forget_in_child() noexcept { membership_ = {}; }
  explicit operator bool() const noexcept { return membership_.slot != nullptr; }

  [[nodiscard]] bool charge(std::size_t bytes) noexcept;
  void refund(std::size_t bytes) const noexcept;

  // For a member.
  ledger::Totals totals() const noexcept;

  // Where the others look for the size of our cache.
  std::atomic<std::uint64_t>* cached_bytes() const noexcept {
    return *this ? &membership_.slot->cached_bytes : nullptr;
  }

  // What the others have cached, or want and have not yet taken.
  std::size_t others_loose_bytes() const noexcept;

  // Tells all members to empty their caches, and gives them a moment.
  void request_room() const noexcept;
  std::uint32_t last_request() const noexcept { return *this ? membership_.ledger->last_request.load() : 0; }

  // For a later one than `request`, which it then becomes. False if none has come.
  bool wait_for_request(std::uint32_t& request, std::chrono::nanoseconds time) const noexcept;

 private:
  ledger::Membership membership_;
  std::array<char, ledger::max_path_bytes> path_{};
};

}  // namespace hf

// Times when we must not wait for a device or free memory on our own: while any stream is being captured, which either
// would invalidate, and while a context is being destroyed.
#pragma once

#include <atomic>

#include "hooks/backing/driver.hpp"

namespace hf::quiet {

inline constinit std::atomic<int> reasons = 0;
inline constinit std::atomic<int> permits = 0;

inline bool is_needed() noexcept { return reasons.load() != 0; }

// Leave to disturb the driver, unless quiet is needed. Whoever comes to need it waits until the permit is gone.
class Permit {
 public:
  Permit() noexcept {
    ++permits;
    is_granted_ = !is_needed();
    if (!is_granted_) --permits;
  }
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit() {
    if (is_granted_) --permits;
  }

  explicit operator bool() const noexcept { return is_granted_; }

 private:
  bool is_granted_ = false;
};

// Quiet for a scope.
class Period {
 public:
  Period() noexcept;
  Period(const Period&) = delete;
  Period& operator=(const Period&) = delete;
  ~Period() { --reasons; }
};

// Inside a Period: keeps it quiet until the capture has ended.
void capture_began(CUstream stream) noexcept;
void capture_ended(CUstream stream) noexcept;

}  // namespace hf::quiet

// Times when we must not wait for a device or free memory on our own: while a stream is being captured, which either
// could invalidate, and while a context is ending, when the driver may reuse addresses that we still have on record.
#pragma once

#include <atomic>
#include <cstdint>

#include "gpu/cuda/contexts.hpp"

namespace hf::quiet {

inline constexpr int any_device = -1;

// On all devices together.
inline constinit std::atomic<int> reasons = 0;
inline bool is_needed() noexcept { return reasons.load() != 0; }

// Once the program does something that we cannot follow, nothing more is cached or pinned behind its back.
inline constinit std::atomic<bool> is_for_good = false;
inline void for_good() noexcept { is_for_good = true; }

enum class Reason { capture, ending };

enum class Need {
  routine,            // Gives way to any reason on any device.
  to_wait,            // Must wait for the device: gives way only to reasons on that one.
  for_memory,         // Must free, or the program's call fails: gives way only to a context's ending.
  whenever_possible,  // The same, but waits for the ending instead. The caller must hold no other permit.
};

// Leave to disturb a device. Whoever comes to need quiet on it waits until the permit is gone.
class Permit {
 public:
  explicit Permit(int device = any_device, Need need = Need::routine) noexcept;
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit();

  explicit operator bool() const noexcept { return is_granted_; }

 private:
  int device_;
  bool is_granted_ = false;
  bool is_relaxed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Quiet for a scope.
class Period {
 public:
  Period(int device, Reason reason) noexcept;
  Period(const Period&) = delete;
  Period& operator=(const Period&) = delete;
  ~Period();

 private:
  int device_;
  Reason reason_;
};

// Inside a Period: keeps it quiet until the capture has ended.
void capture_began(CUstream stream, const Context& context) noexcept;
void capture_ended(CUstream stream) noexcept;
void forget_context(const Context& context) noexcept;

}  // namespace hf::quiet

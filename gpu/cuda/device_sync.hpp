// Times when we must not wait for a device or free memory on our own: while a stream is being captured, which either
// could invalidate, and while a context is ending, when the driver may reuse addresses that we still have on record.
#pragma once

#include <atomic>
#include <cstdint>

#include "gpu/cuda/contexts.hpp"

namespace hf::device_sync {

inline constexpr int any_device = -1;

// On all devices together.
inline constinit std::atomic<int> reasons = 0;
inline bool is_forbidden() noexcept { return reasons.load() != 0; }

// Once the program does something that we cannot follow, nothing more is cached or pinned behind its back.
inline constinit std::atomic<bool> is_caching_stopped = false;
inline void stop_caching() noexcept { is_caching_stopped = true; }

enum class Reason { capture, ending };

enum class Need {
  routine,            // Gives way to any reason on any device.
  to_wait,            // Must wait for the device: gives way only to reasons on that one.
  for_memory,         // Must free, or the program's call fails: gives way only to a context's ending.
  whenever_possible,  // The same, but waits for the ending instead. The caller must hold no other guard.
};

// Leave to disturb a device. Whoever comes to forbid that waits until the guard is gone, unless it could have been
// granted meanwhile too and is for one device.
class SyncGuard {
 public:
  explicit SyncGuard(int device = any_device, Need need = Need::routine) noexcept;
  SyncGuard(const SyncGuard&) = delete;
  SyncGuard& operator=(const SyncGuard&) = delete;
  ~SyncGuard();

  explicit operator bool() const noexcept { return is_granted_; }

 private:
  std::atomic<int>& count_;
  bool is_granted_ = false;
  bool is_relaxed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Forbids waiting for a device, for a scope.
class NoSyncScope {
 public:
  NoSyncScope(int device, Reason reason) noexcept;
  NoSyncScope(const NoSyncScope&) = delete;
  NoSyncScope& operator=(const NoSyncScope&) = delete;
  ~NoSyncScope();

 private:
  int device_;
  Reason reason_;
};

// Inside a NoSyncScope: keeps waits forbidden until the capture has ended.
void capture_began(CUstream stream, const Context& context) noexcept;
void capture_ended(CUstream stream) noexcept;
void forget_context(const Context& context) noexcept;

}  // namespace hf::device_sync

// A device's context, as bookkeeping sees it. Only the driver's own folder looks behind the handle.
#pragma once

#include <cstdint>

namespace hf {

inline constexpr int max_devices = 64;

// One life of a context: after a reset, the primary context has the same handle and a new ID.
struct Context {
  void* handle = nullptr;
  std::uint64_t id = 0;  // 0 where there is no usable context.
  int device = -1;

  explicit operator bool() const noexcept { return id != 0; }
};

}  // namespace hf

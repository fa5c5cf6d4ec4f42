// In a device group, a process may keep a cache only with a thread that gives it up when another member needs the room.
#pragma once

#include "gpu/cuda/device_cache.hpp"

namespace hf::device {

// Starts that thread the first time.
bool has_cache_keeper(const Cache& cache) noexcept;

inline bool may_cache(const Cache& cache) noexcept { return !cache.gpu.share() || has_cache_keeper(cache); }

}  // namespace hf::device

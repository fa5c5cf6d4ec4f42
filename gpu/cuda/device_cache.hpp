// Freed device blocks, kept whole for the next request of their class.
#pragma once

#include <cstddef>

#include "gpu/block_cache.hpp"
#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/devices.hpp"

namespace hf::device::cache {

bool is_on(const Device& device) noexcept;

// Waits as cuMemFree would, and keeps the block. False if it has to be really freed.
bool keep(const Block& block) noexcept;

// Really frees blocks until the device's cache is within a size. Returns whether it freed any.
bool shrink(int ordinal, std::size_t capacity_bytes, device_sync::Need need = device_sync::Need::routine) noexcept;

// Even during a capture: without the cache, the program's call would have had this memory.
inline bool empty_for_memory(int ordinal) noexcept { return shrink(ordinal, 0, device_sync::Need::for_memory); }

// Empties the cache if the device has become short of memory.
void check_room(Device& device, int ordinal) noexcept;

}  // namespace hf::device::cache

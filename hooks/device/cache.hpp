// Freed device blocks, kept whole for the next request of their class.
#pragma once

#include <cstddef>

#include "hooks/device/blocks.hpp"
#include "hooks/device/devices.hpp"

namespace hf::device::cache {

// For good: the program does something that we cannot follow.
void turn_off() noexcept;
bool is_on(const Device& device) noexcept;

// Waits as cuMemFree would, and keeps the block. False if it has to be really freed.
bool keep(const Block& block) noexcept;

// Really frees blocks until the device's cache is within a size. Returns whether it freed any.
bool shrink(int ordinal, std::size_t capacity_bytes) noexcept;

// Empties the cache if the device has become short of memory.
void check_room(Device& device, int ordinal) noexcept;

}  // namespace hf::device::cache

// How much the process holds, as regions measure it. A level counts from no particular zero: only its changes matter.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/size.hpp"
#include "runtime/memory_call.hpp"

namespace hf::levels {

inline constexpr std::size_t max_gpus = 64;

// Whether a region is open. The host's levels stand still without one.
inline constinit std::atomic<bool> is_on = false;

// The bytes that our allocator keeps resident for reuse, which are not the program's.
inline constinit std::atomic<std::size_t (*)() noexcept> idle_bytes = nullptr;

// A fall is noted before it happens.
void note_host_change(std::int64_t bytes) noexcept;
void look_before_fall() noexcept;
void after(const MemoryCall& call) noexcept;

void note_gpu_change(int device, std::int64_t bytes) noexcept;

// What a framework's allocator says after each change. Its idle reserve does not count.
void note_tensors(int device, std::size_t allocated_bytes, std::size_t reserved_bytes) noexcept;

struct Reading {
  std::int64_t now = 0, highest = 0;  // The second is since the last reading.
};

struct Readings {
  // Blocks count by their size, touched or not. Memory that the program maps for itself counts by what the kernel says
  // is resident, since other allocators reserve gibibytes that they never use.
  Reading allocated, resident;
  std::array<Reading, max_gpus> gpus;
};

// One thread at a time.
void read(Readings& readings) noexcept;

void restart_in_child() noexcept;

}  // namespace hf::levels

// PIN_LIMIT: all memory that is page-locked for devices, whoever asked for it.
#pragma once

#include "os/machine.hpp"
#include "runtime/budget.hpp"
#include "runtime/config.hpp"

namespace hf::pin_budget {

inline constinit Budget budget{Space::pinned};

inline std::size_t settling_limit_bytes() noexcept {
  const std::size_t memory = machine::first_memory_bytes();
  return config.pin_limit.is_set() ? config.pin_limit.of(memory) : memory / 4;
}

// Frees pinned blocks that are only cached, down to this many bytes. Set at start-up.
using ShrinkCache = bool (*)(std::size_t capacity_bytes) noexcept;
inline constinit ShrinkCache shrink_cache = nullptr;

// Cached blocks give way to it, and then those that were pinned on copy, the least recently used first.
[[nodiscard]] bool charge(std::size_t bytes, std::size_t limit_bytes) noexcept;

}  // namespace hf::pin_budget

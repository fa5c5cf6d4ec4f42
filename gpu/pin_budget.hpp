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

}  // namespace hf::pin_budget

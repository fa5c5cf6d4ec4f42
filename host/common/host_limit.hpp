// HOST_LIMIT. Large blocks, the page pool and the hooked arenas' committed pages are charged to it.
#pragma once

#include "runtime/budget.hpp"
#include "runtime/thread_state.hpp"

namespace hf {

inline constinit Budget host_budget{Space::host};

[[nodiscard]] inline bool charge_host(std::size_t bytes) noexcept {
  if (host_budget.charge(bytes)) return true;
  this_thread.hit_limit = host_budget.is_limited();
  return false;
}

}  // namespace hf

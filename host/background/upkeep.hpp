// The end of a host call that went past the caches: idle memory is given back, or left to the background thread.
#pragma once

#include "host/common/tally.hpp"
#include "host/medium/arena.hpp"

namespace hf::upkeep {

[[gnu::noinline]] void act_on_tally(const medium::Arena* grower) noexcept;

// With no lock of the host allocator's held.
inline void after_allocation(const medium::Arena* grower = nullptr) noexcept {
  if (tally::is_due()) [[unlikely]]
    act_on_tally(grower);
}

inline void after_release() noexcept { after_allocation(); }

}  // namespace hf::upkeep

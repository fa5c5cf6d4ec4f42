// The end of a host call that went past the caches: idle memory is given back, or left to the helper.
#pragma once

#include "host/auto/helper.hpp"
#include "host/medium/arena.hpp"
#include "host/tally.hpp"

namespace hf::upkeep {

[[gnu::noinline]] void act_on_tally(helper::Call call, const medium::Arena* grower) noexcept;

// With no lock of the host allocator's held.
inline void after_allocation(const medium::Arena* grower = nullptr) noexcept {
  if (tally::is_due()) [[unlikely]]
    act_on_tally(helper::Call::allocation, grower);
}

inline void after_release() noexcept {
  if (tally::is_due()) [[unlikely]]
    act_on_tally(helper::Call::release, nullptr);
}

}  // namespace hf::upkeep

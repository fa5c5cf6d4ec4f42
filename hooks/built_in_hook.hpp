#pragma once

#include <hugefirst/hook.h>

#include "core/space.hpp"

namespace hf {

// One of our own hooks: it sees every kind of call in its space.
constexpr hugefirst_hook built_in_hook(Space space, decltype(hugefirst_hook::allocate) allocate,
                                       decltype(hugefirst_hook::release) release, std::size_t min_size = 0) noexcept {
  return {HUGEFIRST_INTERFACE_VERSION, bit(space), min_size, allocate, release, nullptr, nullptr,
          HUGEFIRST_HOOK_ALL_CALLS};
}

}  // namespace hf

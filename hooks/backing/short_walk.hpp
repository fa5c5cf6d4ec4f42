// A walk up a few frames of the stack, which keeps nothing between calls. Wrong unwind data ends it, and does no harm.
#pragma once

#include <dlfcn.h>

#include "core/os.hpp"
#include "core/size.hpp"
#include "hooks/backing/frame_rule.hpp"

namespace hf {

// Gives `visit` the return addresses from `first` outwards, for as long as it returns true.
template <class Visit>
[[gnu::noinline]] void walk_from(const void* first, Visit visit) noexcept {
  constexpr int max_steps = 128;
  Registers at = registers_of_caller(__builtin_frame_address(0));
  std::uintptr_t readable_page = round_down(at.rsp - 1, page_bytes);
  const auto load = [&](std::uintptr_t address, std::uintptr_t & value)
      __attribute__((no_sanitize("address", "thread"))) {
    if (round_down(address, page_bytes) != readable_page && !os::is_readable(address)) return false;
    readable_page = round_down(address, page_bytes);
    value = *static_cast<const std::uintptr_t*>(to_pointer(round_down(address, sizeof value)));
    return true;
  };
  bool has_begun = false;
  for (int step = 0; step < max_steps && at.address != 0; ++step) {
    has_begun = has_begun || at.address == to_number(first);
    if (has_begun && !visit(to_pointer(at.address))) return;
    dl_find_object module;  // Filled on success.
    if (_dl_find_object(to_pointer(at.address - 1), &module) != 0) return;
    if (!step_to_caller(find_frame_rule(module.dlfo_eh_frame, at.address - 1), at, load)) return;
  }
}

}  // namespace hf

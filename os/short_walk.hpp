// A walk up a few frames of the stack. Wrong unwind data ends it, and does no harm.
#pragma once

#include "core/size.hpp"
#include "os/arch/frame_rule.hpp"
#include "os/module_list.hpp"
#include "os/syscall.hpp"

namespace hf {

inline FrameRule rule_for_return_to(std::uintptr_t address) noexcept {
  const auto module = loader::module_of(to_pointer(address - 1));
  return find_frame_rule(module ? module->unwind_index : nullptr, address - 1);
}

// Gives `visit` the return addresses from `first` outwards, or with null all of them, for as long as it returns true.
template <class FindRule, class Visit>
[[gnu::noinline]] void walk_from(const void* first, FindRule find_rule, Visit visit) noexcept {
  constexpr int max_steps = 128;
  Registers at = registers_of_caller();
  std::uintptr_t readable_page = round_down(at.sp - 1, min_page_bytes);
  const auto load = [&](std::uintptr_t address, std::uintptr_t & value)
      __attribute__((no_sanitize("address", "thread"))) {
    if (round_down(address, min_page_bytes) != readable_page && !os::is_readable(address)) return false;
    readable_page = round_down(address, min_page_bytes);
    value = *static_cast<const std::uintptr_t*>(to_pointer(round_down(address, sizeof value)));
    return true;
  };
  bool has_begun = first == nullptr;
  for (int step = 0; step < max_steps && at.address != 0; ++step) {
    has_begun = has_begun || at.address == to_number(first);
    if (has_begun && !visit(to_pointer(at.address))) return;
    if (!step_to_caller(find_rule(at.address), at, load)) return;
  }
}

}  // namespace hf

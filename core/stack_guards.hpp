// A thread's stack has no name in /proc/PID/maps. It is told by the small inaccessible mapping below it.
#pragma once

#include "core/size.hpp"
#include "core/span.hpp"

namespace hf {

class StackGuards {
 public:
  // For each mapping, in the order of their addresses. `is_blocked`: it is anonymous and allows no access.
  bool next_is_stack(Span mapping, bool is_blocked) noexcept {
    constexpr std::size_t max_guard_bytes = 64 * KiB, glibc_arena_bytes = 64 * MiB;
    const bool is_stack = is_after_guard_ && mapping.start == previous_.end;
    // The unused end of a nearly full arena of glibc's looks like a guard.
    const bool ends_arena = previous_.end == mapping.start && (previous_.start | mapping.end) % glibc_arena_bytes == 0;
    is_after_guard_ = is_blocked && mapping.size() <= max_guard_bytes && !ends_arena;
    previous_ = mapping;
    return is_stack;
  }

 private:
  Span previous_;
  bool is_after_guard_ = false;
};

}  // namespace hf

// The CPython in this process, known by what its module exports. Stripped and static ones export as much.
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/span.hpp"
#include "trace/python/layouts.hpp"

namespace hf::trace::python {

struct Interpreter {
  std::string_view version;
  const Layout* layout;  // Null for a version that we do not know.
  std::uintptr_t (*own_thread_state)() noexcept;
  // Before 3.12 that is the thread's first state, and this gives that of whoever holds the GIL. Null from then on.
  std::uintptr_t (*running_thread_state)() noexcept;
  std::uintptr_t code_type;
  Span evaluator;  // The function that runs frames.
};

// Only for a module whose code is on this thread's stack.
std::optional<Interpreter> interpreter_in(const link_map& module) noexcept;

}  // namespace hf::trace::python

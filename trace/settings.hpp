// Whether there is a trace, and what it was asked to be.
#pragma once

#include <atomic>
#include <string_view>

#include "core/size.hpp"

namespace hf::trace {

struct Settings {
  std::string_view folder, run;
  std::size_t sample_bytes = 0, limit_bytes = unlimited;

  // It began while the process ran, and may end before that does. Whoever asked for it hears of a failure, and the
  // program's standard error does not. Its folder is a path, and no pattern.
  bool is_late = false;
};

// trace/session.hpp sets both.
inline constinit std::atomic<bool> is_on = false;

// Changes only while no trace is on.
inline constinit Settings settings;

}  // namespace hf::trace

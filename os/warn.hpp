// The library's one way to speak while a program runs: a single line on standard error.
#pragma once

#include <unistd.h>

#include <atomic>

#include "core/text.hpp"
#include "os/file.hpp"

namespace hf {

// Kept out of line, so that its buffer is not part of the caller's frame.
template <class... Parts>
[[gnu::cold, gnu::noinline]] void warn(const Parts&... parts) noexcept {
  const Text<3200> line("hugefirst: ", parts..., '\n');
  os::write_all(STDERR_FILENO, line.view());
  if (line.overflowed()) os::write_all(STDERR_FILENO, "\n");
}

class WarnOnce {
 public:
  template <class... Parts>
  void operator()(const Parts&... parts) noexcept {
    if (!said_.exchange(true, std::memory_order_relaxed)) warn(parts...);
  }

 private:
  std::atomic<bool> said_ = false;
};

}  // namespace hf

// The library's one way to speak while a program runs: a single line on standard error.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "core/text.hpp"
#include "os/file.hpp"
#include "os/standard_error.hpp"

namespace hf {

// Kept out of line, so that its buffer is not part of the caller's frame.
template <class... Parts>
[[gnu::cold, gnu::noinline]] void warn(const Parts&... parts) noexcept {
  Text<3200> line("hugefirst: ", parts..., '\n');
  if (line.overflowed()) line.cut(line.view().size() - 1)('\n');
  os::standard_error::write_warning(line.view());
}

// As glibc does, this writes to whatever descriptor 2 is: the program is past saving.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void die(const Parts&... parts) noexcept {
  os::write_all(STDERR_FILENO, Text<512>("hugefirst: ", parts..., '\n').view());
  std::abort();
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

// The recorder's one lock, on its file, its tables and its list of buffers. A thread that holds it may take it again.
#pragma once

#include <optional>
#include "os/signals.hpp"
#include "runtime/locks.hpp"

namespace hf::trace {

// In memory that a forked child finds zeroed, so fork() need not take it.
inline constinit os::Mutex* mutex = nullptr;

class [[nodiscard]] Held {
 public:
  enum class Wait : bool { as_needed, never };

  explicit Held(Wait wait = Wait::as_needed) noexcept {
    if (depth_ == 0 && wait == Wait::as_needed) {
      if (!libc::is_single_threaded()) blocked_.emplace();
      locks::take(Lock::trace, *mutex);
    }
    is_held_ = depth_ != 0 || wait == Wait::as_needed || locks::try_take(Lock::trace, *mutex);
    if (is_held_) ++depth_;
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    if (is_held_ && --depth_ == 0) locks::drop(Lock::trace, *mutex);
  }

  explicit operator bool() const noexcept { return is_held_; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local int depth_ = 0;
  // A signal handler that waited for another thread, or never returned, would hold them all up. A caller that never
  // waits has blocked them already.
  std::optional<os::BlockedSignals> blocked_;
  bool is_held_;
};

}  // namespace hf::trace

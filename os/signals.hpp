// Stretches of code that no signal handler interrupts.
#pragma once

#include <csignal>
#include <cstdint>
#include <utility>

#include "os/mutex.hpp"
#include "os/syscall.hpp"

namespace hf::os {

// While one exists, no handler can jump out of this thread's code, or hold the thread still as a collector's does.
// Signals that an instruction raises stay unblocked, since the kernel would otherwise kill the process for them.
class [[nodiscard]] BlockedSignals {
 public:
  BlockedSignals() noexcept {
    std::uint64_t signals = UINT64_MAX;
    for (const int fault : {SIGSEGV, SIGBUS, SIGSYS, SIGTRAP}) signals &= ~(std::uint64_t{1} << (fault - 1));
    is_in_force_ =
        !sandbox::is_confined() && call(SYS_rt_sigprocmask, SIG_BLOCK, &signals, &before_, sizeof signals) == 0;
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() {
    if (is_in_force_) call(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof before_);
  }

 private:
  std::uint64_t before_ = 0;
  bool is_in_force_;
};

// For work that a call of the program's does on our tables. It may try a lock and must not wait for one, which a build
// with checks asserts. And nothing can stop it or jump out of it while it holds one.
class [[nodiscard]] NotWaiting {
 public:
  NotWaiting() noexcept : was_(has_checks && std::exchange(must_not_wait, true)) {}
  NotWaiting(const NotWaiting&) = delete;
  NotWaiting& operator=(const NotWaiting&) = delete;
  ~NotWaiting() {
    if constexpr (has_checks) must_not_wait = was_;
  }

 private:
  BlockedSignals blocked_;
  bool was_;
};

}  // namespace hf::os

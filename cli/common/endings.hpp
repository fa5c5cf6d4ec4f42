// How a process has ended, by its wait status.
#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "os/libc.hpp"

namespace hf::cli {

// "status 3", or "SIGSEGV".
inline std::string ending_text(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("status {}", WEXITSTATUS(wait_status));
  const char* const name = libc::signal_name(WTERMSIG(wait_status));
  return fmt::format("SIG{}", name != nullptr ? name : "RT");
}

// A kill or a crash. Programs dismiss their helpers with the other signals every day.
inline bool is_sudden_death(int wait_status) {
  constexpr std::array signals = {SIGKILL, SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ};
  return WIFSIGNALED(wait_status) && std::ranges::count(signals, WTERMSIG(wait_status)) != 0;
}

inline bool is_by_sigkill(int wait_status) { return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL; }

}  // namespace hf::cli

// System calls that are safe inside malloc: they allocate nothing, keep errno and are no cancellation points.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <type_traits>

#include "os/arch/instructions.hpp"
#include "os/sandbox.hpp"

namespace hf::os {

class SavedErrno {
 public:
  SavedErrno() noexcept = default;
  SavedErrno(const SavedErrno&) = delete;
  SavedErrno& operator=(const SavedErrno&) = delete;
  ~SavedErrno() { errno = value_; }

 private:
  int value_ = errno;
};

template <class Argument>
long to_word(Argument argument) noexcept {
  if constexpr (std::is_pointer_v<Argument> || std::is_null_pointer_v<Argument>) {
    return reinterpret_cast<long>(argument);
  } else {
    return static_cast<long>(argument);
  }
}

// The result, or minus the error. Another preloaded library may wrap libc's functions, and allocate in them.
template <class... Arguments>
[[gnu::always_inline]] inline long call(long number, Arguments... arguments) noexcept {
  if (sandbox::is_optional(number) && sandbox::is_filtered()) return -ENOSYS;
  return arch::system_call(number, to_word(arguments)...);
}

inline std::chrono::nanoseconds time_by(clockid_t clock) noexcept {
  timespec now{};
  call(SYS_clock_gettime, clock, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

inline std::chrono::nanoseconds monotonic_time() noexcept { return time_by(CLOCK_MONOTONIC); }
inline std::uint64_t microseconds_since_1970() noexcept {
  return static_cast<std::uint64_t>(time_by(CLOCK_REALTIME).count() / 1000);
}
inline std::chrono::nanoseconds cpu_time_of_thread() noexcept { return time_by(CLOCK_THREAD_CPUTIME_ID); }

// Comparing a futex's word reads it, and with nobody to wake or move does nothing else. Every sandbox allows the call.
inline bool is_readable(std::uintptr_t address) noexcept {
  const std::uintptr_t word = address & ~std::uintptr_t{3};
  const long result = call(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, word, 0L);
  return result >= 0 || result == -EAGAIN;
}

}  // namespace hf::os

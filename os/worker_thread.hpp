#pragma once

#include <pthread.h>

#include <csignal>
#include <optional>

namespace hf {

// A thread that takes none of the program's signals. It inherits the caller's CPU affinity and memory policy.
inline std::optional<pthread_t> start_worker_thread(void* (*run)(void*), void* argument) noexcept {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error == 0 ? std::optional(thread) : std::nullopt;
}

}  // namespace hf

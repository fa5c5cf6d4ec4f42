// Work for the end of a thread, after the program's own destructors.
#pragma once

#include <pthread.h>

#include <cstdint>

#include "core/size.hpp"

namespace hf {

// glibc calls key destructors in up to four rounds. `run` is called in the second and third, so the program's go first.
template <void (*run)() noexcept>
class ThreadExit {
 public:
  // Once for each thread.
  static void watch() noexcept {
    pthread_once(&once, [] { has_key = pthread_key_create(&key, on_round) == 0; });
    if (has_key) pthread_setspecific(key, to_pointer(1));
  }

 private:
  static void on_round(void* round) noexcept {
    if (to_number(round) > 1) run();
    if (to_number(round) < 3) pthread_setspecific(key, to_pointer(to_number(round) + 1));
  }

  static inline constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static inline constinit pthread_key_t key = 0;
  static inline constinit bool has_key = false;
};

}  // namespace hf

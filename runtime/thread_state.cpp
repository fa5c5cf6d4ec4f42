#include "runtime/thread_state.hpp"

#include <pthread.h>

#include <cstdlib>
#include <utility>

#include "core/size.hpp"
#include "runtime/counters.hpp"

namespace hf {

struct DeferredDestructor {
  void (*destroy)(void*);
  void* object;
  DeferredDestructor* next;
};

namespace {

constinit pthread_key_t exit_key = 0;
constinit pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
constinit bool has_exit_key = false;

// glibc calls key destructors in up to four rounds. Waiting for the second lets the program's go first.
void on_thread_exit(void* round) noexcept {
  if (to_number(round) > 1) run_deferred_destructors();
  flush_thread_counters();
  if (to_number(round) < 3) pthread_setspecific(exit_key, to_pointer(to_number(round) + 1));
}

}  // namespace

void watch_thread_exit() noexcept {
  if (std::exchange(this_thread.exit_is_watched, true)) return;
  pthread_once(&exit_key_once, [] { has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0; });
  if (has_exit_key) pthread_setspecific(exit_key, to_pointer(1));
}

void run_deferred_destructors() noexcept {
  while (DeferredDestructor* const entry = this_thread.deferred) {
    this_thread.has_left_hooks = this_thread.avoids_fast_path = true;
    this_thread.deferred = entry->next;
    entry->destroy(entry->object);
    std::free(entry);
  }
}

bool defer_thread_destructor(void (*destroy)(void*), void* object) noexcept {
  auto* const entry = static_cast<DeferredDestructor*>(std::malloc(sizeof(DeferredDestructor)));
  if (entry == nullptr) return false;
  *entry = {destroy, object, this_thread.deferred};
  this_thread.deferred = entry;
  watch_thread_exit();
  return true;
}

}  // namespace hf

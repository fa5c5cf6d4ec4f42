#include "hooks/deferred_destructors.hpp"

#include <cstdlib>

#include "hooks/dispatch.hpp"
#include "os/thread_exit.hpp"

namespace hf {
namespace {

struct Deferred {
  void (*destroy)(void*);
  void* object;
  Deferred* next;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Deferred* newest = nullptr;

}  // namespace

void run_deferred_destructors() noexcept {
  while (Deferred* const entry = newest) {
    hook_thread.has_left_hooks = hook_thread.avoids_fast_path = true;
    newest = entry->next;
    entry->destroy(entry->object);
    std::free(entry);
  }
}

bool defer_thread_destructor(void (*destroy)(void*), void* object) noexcept {
  auto* const entry = static_cast<Deferred*>(std::malloc(sizeof(Deferred)));
  if (entry == nullptr) return false;
  *entry = {destroy, object, newest};
  newest = entry;
  if (entry->next == nullptr && !hook_thread.has_left_hooks) ThreadExit<run_deferred_destructors>::watch();
  return true;
}

}  // namespace hf

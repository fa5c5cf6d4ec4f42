// The ends of threads and of the process.
//
// Frees keep coming while destructors run, so a hook would be called after its own objects are gone. We learn of those
// objects when their destructors are registered from inside a hook, or while a plugin loads.
#include <cxxabi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "hooks/deferred_destructors.hpp"
#include "hooks/plugin_loader.hpp"
#include "hooks/registry.hpp"
#include "os/loader.hpp"
#include "os/syscall.hpp"
#include "runtime/thread_state.hpp"
#include "shim/libc/next.hpp"
#include "shim/report.hpp"
#include "trace/session.hpp"

using Destructor = void (*)(void*);

extern "C" HUGEFIRST_API int __cxa_atexit(Destructor destroy, void* object, void* module) noexcept {
  using namespace hf;
  auto& next = next::__cxa_atexit;
  const int result = next.get()(destroy, object, module);
  // Registered later, so run earlier. A dlclose must not run it, so its module is kept loaded, or it has none.
  if (plugins::is_loading()) {
    loader::keep_loaded(module);
    next.get()(plugins::close_hooks, nullptr, module);
  } else if (this_thread.is_reentrant && registry::has_had_user_hooks()) {
    next.get()(plugins::close_hooks, nullptr, nullptr);
  }
  return result;
}

extern "C" HUGEFIRST_API int __cxa_thread_atexit_impl(Destructor destroy, void* object, void* module) noexcept {
  using namespace hf;
  auto& next = next::__cxa_thread_atexit_impl;
  const bool is_a_hooks = plugins::is_loading() || (this_thread.is_reentrant && registry::has_had_user_hooks());
  return is_a_hooks && defer_thread_destructor(destroy, object) ? 0 : next.get()(destroy, object, module);
}

// Shells and worker processes end this way, and would leave no statistics.
extern "C" HUGEFIRST_API void _exit(int status) {
  hf::plugins::call_quick_callbacks();
  hf::report::finish(hf::report::Ending::quick_exit);
  hf::trace::session::end_at_exit();
  while (true) hf::os::call(SYS_exit_group, status);
}

extern "C" HUGEFIRST_API void _Exit(int status) noexcept { _exit(status); }

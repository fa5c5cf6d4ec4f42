#include <hugefirst/types.h>

#include "os/loader.hpp"
#include "shim/start.hpp"

// pthread_atfork calls this. A handler installed before ours would run with our locks held, and could not allocate.
extern "C" HUGEFIRST_API int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* module) {
  static constinit hf::loader::Next<decltype(__register_atfork)> next("__register_atfork");
  hf::ensure_started();
  return next.get()(prepare, parent, child, module);
}

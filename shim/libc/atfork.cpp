#include <hugefirst/types.h>

#include "shim/libc/next.hpp"
#include "shim/start.hpp"

// pthread_atfork calls this. A handler installed before ours would run with our locks held, and could not allocate.
extern "C" HUGEFIRST_API int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* module) {
  hf::ensure_started();
  return hf::next::__register_atfork.get()(prepare, parent, child, module);
}

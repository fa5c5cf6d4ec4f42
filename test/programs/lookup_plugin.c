/* dlsym from inside a library, where the answer depends on who asks. It is also a module for rules to name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

int only_in_this_plugin(void) { return 1; }
int cuMemFreeHost(void) { return 42; }
int cudnnFoo(void) { return 43; }

/* Through a volatile, so that these are calls and not jumps. */
void* find_default(const char* name) {
  void* volatile found = dlsym(RTLD_DEFAULT, name);
  return found;
}

void* find_next(const char* name) {
  void* volatile found = dlsym(RTLD_NEXT, name);
  return found;
}

void* call_allocator(void* (*allocate)(size_t), size_t size) {
  void* volatile block = allocate(size);
  return block;
}

char* copy_text(const char* text) {
  char* volatile copy = strdup(text);
  return copy;
}

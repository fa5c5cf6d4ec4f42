/* Exports what CPython does, with random words for a thread's state. Usage: false_python VERSION */
#include <stdint.h>
#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))

enum { word_count = 512 };

static const char* version;
static uintptr_t words[word_count];
static void* volatile block;

EXPORTED char PyCode_Type[8];
EXPORTED const char* Py_GetVersion(void) { return version; }
EXPORTED void* PyGILState_GetThisThreadState(void) { return words; }

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
EXPORTED __attribute__((noinline)) void _PyEval_EvalFrameDefault(void) {
  block = malloc(1);
  free(block);
}

int main(int argc, char** argv) {
  version = argv[argc - 1];
  for (int round = 0; round < 2000; ++round) {
    for (int i = 0; i < word_count; ++i) {
      const uintptr_t any = (uintptr_t)random();
      const uintptr_t kinds[] = {any % 300, any << 15, (uintptr_t)PyCode_Type, (uintptr_t)&words[any % word_count]};
      words[i] = kinds[random() % 2 == 0 ? 3 : random() % 3];
    }
    _PyEval_EvalFrameDefault();
  }
  return 0;
}

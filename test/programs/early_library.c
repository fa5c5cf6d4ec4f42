/* A library whose constructor runs before the preload's. It installs allocating fork handlers before any malloc. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

char* early_blocks[2];
int early_handler_runs;

static void allocate_in_handler(void) {
  for (size_t size = 100; size < 10000000; size *= 10) {
    void* volatile block = malloc(size);
    free(block);
  }
  ++early_handler_runs;
}

__attribute__((constructor)) static void construct(void) {
  pthread_atfork(allocate_in_handler, allocate_in_handler, allocate_in_handler);
  early_blocks[0] = memset(malloc(100), 'a', 100);
  early_blocks[1] = memset(malloc(3 << 20), 'b', 3 << 20);
}

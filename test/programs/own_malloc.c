/* An executable with a malloc of its own, as Redis and rustc have. */
#include <stdio.h>
#include <string.h>

static __attribute__((aligned(16))) char heap[1 << 22];
static size_t used;

void* malloc(size_t size) {
  void* const block = heap + used;
  used += (size + 31) / 16 * 16;
  return block;
}

void* calloc(size_t count, size_t size) { return malloc(count * size); }
void* realloc(void* block, size_t size) { return block == NULL ? malloc(size) : memmove(malloc(size), block, size); }
void free(void* block) { (void)block; }

int main(void) {
  const char* const copy = strdup("text");
  return puts(copy >= heap && copy < heap + sizeof heap ? "own heap" : "another heap") < 0;
}

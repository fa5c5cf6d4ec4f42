/* Has one thread, and makes no system call beyond those of the loader and of malloc, but for sleeping. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MiB = 1 << 20 };

static char* filled(char* memory, size_t size) {
  for (size_t at = 0; at < size; at += 4096) memory[at] = 1;
  usleep(2000);
  return memory;
}

int main(void) {
  static char* blocks[200];
  for (size_t i = 0; i < 200; ++i) *(blocks[i] = malloc(1 + i * i * 3)) = 1;
  for (size_t i = 0; i < 200; ++i) free(blocks[i]);
  free(filled(realloc(filled(malloc(8 * MiB), 8 * MiB), 40 * MiB), 12 * MiB));
  free(filled(calloc(8, MiB), 4 * MiB));
  char* const mapping = mmap(NULL, 64 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapping == MAP_FAILED || munmap(filled(mapping, 6 * MiB), 64 * MiB) != 0;
}

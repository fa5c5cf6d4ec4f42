/* Mixes jemalloc's own calls with the standard ones, as its manual allows. The program that loads it brings jemalloc.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

void* mallocx(size_t size, int flags);
void* rallocx(void* block, size_t size, int flags);
size_t xallocx(void* block, size_t size, size_t extra, int flags);
size_t sallocx(const void* block, int flags);
void dallocx(void* block, int flags);
void sdallocx(void* block, size_t size, int flags);

static char* marked(char* block, size_t size) {
  block[0] = block[size - 1] = 7;
  return block;
}

static int was_kept(char* block, size_t size) {
  const int result = block[0] == 7 && block[size - 1] == 7;
  free(block);
  return result;
}

/* Returns whether the answers were right. */
int mix(const char* way, size_t size) {
  if (strcmp(way, "mallocx, realloc") == 0) return was_kept(realloc(marked(mallocx(size, 0), size), 3 * size), size);
  if (strcmp(way, "malloc, rallocx") == 0) return was_kept(rallocx(marked(malloc(size), size), 3 * size, 0), size);

  char* const block = marked(strncmp(way, "mallocx", 7) == 0 ? mallocx(size, 0) : malloc(size), size);
  if (strcmp(way, "malloc, dallocx") == 0) return dallocx(block, 0), 1;
  if (strcmp(way, "malloc, sdallocx") == 0) return sdallocx(block, size, 0), 1;
  if (strcmp(way, "malloc, sallocx") == 0 && sallocx(block, 0) < size) return 0;
  if (strcmp(way, "malloc, xallocx") == 0 && xallocx(block, size, 0, 0) < size) return 0;
  if (strcmp(way, "mallocx, malloc_usable_size") == 0 && malloc_usable_size(block) < size) return 0;
  return was_kept(block, size);
}

/* Grows a block and loses it. It is built with each sanitizer, and at a fixed address. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int grow_and_lose(void) {
  const size_t step = 4 << 20;
  char* block = NULL;
  for (size_t i = 0; i < 16; ++i) {
    block = realloc(block, (i + 1) * step); /* NOLINT(bugprone-suspicious-realloc-usage) */
    memset(block + i * step, (int)i + 1, step);
    if (block[0] != 1 || block[i / 2 * step] != (char)(i / 2 + 1)) return 0; /* NOLINT(clang-analyzer-unix.Malloc) */
  }
  for (int i = 0; i < 100; ++i) block = malloc(77); /* NOLINT(clang-analyzer-*) */
  return 1;                                         /* NOLINT(clang-analyzer-unix.Malloc) */
}

int main(void) {
  puts(grow_and_lose() ? "kept" : "lost");
  return fflush(stdout);
}

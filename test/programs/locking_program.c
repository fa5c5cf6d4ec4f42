/* Locks all its memory, now and later, as a user who may lock 8 MiB. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static int fail(const char* what) {
  perror(what);
  return 1;
}

/* The kernel refuses to discard a locked page. */
static int is_locked(const char* address) {
  const size_t page = (size_t)getpagesize();
  return msync((void*)(address - (size_t)address % page), page, MS_ASYNC | MS_INVALIDATE) != 0;
}

int main(void) {
  static char data[100];
  char* const early[] = {data, malloc(100), malloc(50000)};
  const struct rlimit limit = {8 << 20, 8 << 20};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (getuid() == 0 && setuid(65534) != 0))
    return fail("setrlimit or setuid");
  if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0) return fail("mlockall");
  for (size_t i = 0; i < 3; ++i) {
    if (!is_locked(early[i])) return fail("an old block");
  }
  for (size_t size = 16; size < 600000; size *= 2) {
    char* const block = malloc(size);
    if (block == NULL || !is_locked(memset(block, 1, size))) return fail("a new block");
  }
  return 0;
}

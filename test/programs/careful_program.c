/* Uses every kind of block, and accepts any of them being refused. Its status says what went wrong. */
#include <errno.h>
#include <hugefirst/hugefirst.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#pragma weak hugefirst_query_limits

enum { mebibyte = 1 << 20, stride = 16 << 10 };
enum { wrong_errno = 10, wrong_bytes, budget_left };

static void check_bytes(const char* block, size_t size, char value) {
  for (size_t at = 0; at < size; at += stride) {
    if (block[at] != value) exit(wrong_bytes);
  }
}

static char* checked(char* block) {
  if (block == NULL && errno != ENOMEM) exit(wrong_errno);
  return block;
}

static void use(size_t size, size_t new_size) {
  char* const block = checked(calloc(size, 1));
  if (block == NULL) return;
  check_bytes(block, size, 0);
  for (size_t at = 0; at < size; at += 4096) block[at] = 7;
  char* const resized = checked(realloc(block, new_size));
  char* const kept = resized != NULL ? resized : block;
  check_bytes(kept, size < new_size ? size : new_size, 7);
  if (resized != NULL) resized[new_size - 1] = 1;
  errno = EDOM;
  free(kept);
  if (errno != EDOM) exit(wrong_errno);
}

int main(void) {
  use(100, 70000);
  use(mebibyte + 1, (size_t)6 * mebibyte);
  use((size_t)4 * mebibyte, mebibyte + 1);
  malloc_trim(0);
  hugefirst_limits limits;
  hugefirst_query_limits(HUGEFIRST_NO_DEVICE, &limits, sizeof limits);
  /* Where small blocks are charged too, the arenas keep what the kernel would not take. */
  const int counts_small = getenv("HUGEFIRST_HOST_LIMIT") != NULL;
  return limits.host_used_bytes <= (counts_small ? (size_t)2 * mebibyte : 0) ? 0 : budget_left;
}

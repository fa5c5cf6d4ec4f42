/* Built twice, with the same layout and another name for its one function of note. */
#include <stdlib.h>

__attribute__((noinline)) void* NAME(void) {
  void* volatile block = malloc(SIZE);
  return block;
}

void* allocate(void) {
  void* volatile block = NAME();
  return block;
}

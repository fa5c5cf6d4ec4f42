/* Is linked with the system's jemalloc, and mixes its own calls with the standard ones, as its manual allows. */
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  free(mallocx(100, MALLOCX_ZERO));
  sdallocx(strdup("text"), 5, 0);
  return puts("mixed") < 0;
}

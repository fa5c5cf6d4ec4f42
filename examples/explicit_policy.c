/* Asks for huge pages, and for what it got. */
#include <hugefirst/hugefirst.h>
#include <inttypes.h>
#include <stdio.h>

int main(void) {
  void* table = NULL;
  const int error = hugefirst_allocate(HUGEFIRST_HOST, 64 << 20, 0, HUGEFIRST_HUGE_ONLY, &table);
  if (error != HUGEFIRST_OK) return fprintf(stderr, "%s\n", hugefirst_error_text(error)), 1;

  hugefirst_block_info info;
  hugefirst_statistics host;
  hugefirst_describe(HUGEFIRST_HOST, table, &info, sizeof info);
  hugefirst_read_statistics(HUGEFIRST_HOST, &host, sizeof host);
  printf("huge pages: %s; %" PRIu64 " of %" PRIu64 " requests got them\n",
         (info.flags & HUGEFIRST_BLOCK_HUGE) != 0 ? "yes" : "no", host.huge_allocations, host.huge_requests);
  return hugefirst_free(HUGEFIRST_HOST, table);
}

/* Is linked against the library, as a setuid program would have to be. */
#include <hugefirst/hugefirst.h>
#include <stdio.h>
#include <sys/auxv.h>

int main(void) {
  hugefirst_limits limits;
  hugefirst_query_limits(HUGEFIRST_NO_DEVICE, &limits, sizeof limits);
  printf("secure %lu, limited %d", getauxval(AT_SECURE), limits.host_limit_bytes != HUGEFIRST_UNLIMITED);
  return 0;
}

/* Its constructor, which runs with the loader's lock held, says so on one descriptor and waits for a byte on another.
 */
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void wait_for_the_program(void) {
  const char* const number = getenv("WAITING_MODULE_SOCKET");
  char byte = 0;
  if (number == NULL || write(atoi(number), &byte, 1) != 1 || read(atoi(number), &byte, 1) != 1) abort();
}

/* A hook on mremap that, like UCX before 1.15, loses the fifth argument. The kernel then unmaps from address 0. */
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

long mremap(void* old, size_t old_size, size_t new_size, int flags) {
  return syscall(SYS_mremap, old, old_size, new_size, flags, NULL);
}

/* The library maps memory by system call. A sanitizer has to see that, or it remembers an address's last use. */
#include <sys/mman.h>
#include <sys/syscall.h>

long __real_syscall(long number, ...);

long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_mmap) return (long)mmap((void*)a, (size_t)b, (int)c, (int)d, (int)e, f);
  return __real_syscall(number, a, b, c, d, e, f);
}

/* Another preload, which finds what it wraps lazily and allocates while doing so, as tracers and fakers do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/types.h>
#include <time.h>

static void* next(const char* name) {
  void* volatile scratch = calloc(1, 100);
  free(scratch);
  return dlsym(RTLD_NEXT, name);
}

void* mmap(void* address, size_t length, int protection, int flags, int descriptor, off_t offset) {
  static void* (*real)(void*, size_t, int, int, int, off_t);
  if (real == NULL) *(void**)&real = next("mmap");
  return real(address, length, protection, flags, descriptor, offset);
}

int open(const char* path, int flags, int mode) {
  static int (*real)(const char*, int, int);
  if (real == NULL) *(void**)&real = next("open");
  return real(path, flags, mode);
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  static int (*real)(clockid_t, struct timespec*);
  if (real == NULL) *(void**)&real = next("clock_gettime");
  return real(clock, time);
}

/* Another CUDA interposer. It refuses to hold more than 256 MiB, and forwards in the way that KEEPER_ROUTE names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef int Allocate(unsigned long long*, size_t);

static Allocate* find_next(void) {
  const char* const route = getenv("KEEPER_ROUTE");
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* found = dlsym(strcmp(route, "next") == 0 ? RTLD_NEXT : driver, "cuMemAlloc_v2");
  if (strcmp(route, "resolver") == 0) {
    int (*resolve)(const char*, void**, int, unsigned long long);
    *(void**)&resolve = dlsym(driver, "cuGetProcAddress");
    resolve("cuMemAlloc", &found, 11030, 0);
  }
  return (Allocate*)found;
}

int cuMemAlloc_v2(unsigned long long* out, size_t size) {
  static size_t held;
  const int out_of_memory = 2, result = held + size > 256 << 20 ? out_of_memory : find_next()(out, size);
  if (result == 0) held += size;
  return result;
}

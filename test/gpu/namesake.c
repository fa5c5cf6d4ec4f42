/* Libraries and programs that have the driver's names for things of their own. Each macro builds one of them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long Address;
typedef int Allocate(Address*, size_t);
typedef int Free(Address);
typedef int Resolve(const char*, void**, int, unsigned long long);

/* POSIX lets a function's address be kept as a pointer to data. */
#define AS(type, address) (__extension__(type*)(address))
#define FROM_DRIVER(type, name) AS(type, dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

#if defined VARIABLES
/* As cuew does. It looks at one of them before it has called anything. */
Allocate* cuMemAlloc_v2;
Free* cuMemFree_v2;

__attribute__((constructor)) static void load(void) {
  if (cuMemAlloc_v2 != NULL) abort();
  cuMemAlloc_v2 = FROM_DRIVER(Allocate, "cuMemAlloc_v2");
  cuMemFree_v2 = FROM_DRIVER(Free, "cuMemFree_v2");
}

int take(Address* block) { return cuMemAlloc_v2(block, 1000); }

#elif defined STUB
/* It stands in for the driver at link time, and loads that at the first call. */
static int calls;
int cuMemAlloc_v2(Address* block, size_t size) { return ++calls, FROM_DRIVER(Allocate, "cuMemAlloc_v2")(block, size); }
int take(Address* block) { return cuMemAlloc_v2(block, 1000) != 0 || calls != 1; }

#elif defined WEAK
/* It uses the driver only if the program has linked that. */
__attribute__((weak)) int cuMemAlloc_v2(Address* block, size_t size);
int take(Address* block) { return cuMemAlloc_v2 != NULL || FROM_DRIVER(Allocate, "cuMemAlloc_v2")(block, 1000); }

#elif defined HOOK
/* As in CUDA-aware MPICH, the runtime's free and the driver's are hooked under one lock. */
int frees_seen;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int pass_on(Free* next, Address block) {
  if (pthread_mutex_trylock(&lock) != 0) abort();
  ++frees_seen;
  const int result = next(block);
  pthread_mutex_unlock(&lock);
  return result;
}

int cuMemFree_v2(Address block) {
  Free* const next = AS(Free, dlsym(RTLD_NEXT, "cuMemFree_v2"));
  return pass_on(next != NULL ? next : FROM_DRIVER(Free, "cuMemFree_v2"), block);
}

int runtime_free(Address block) {
  void* next = NULL;
  FROM_DRIVER(Resolve, "cuGetProcAddress")("cuMemFree", &next, 11030, 0);
  return pass_on(AS(Free, next), block);
}

#elif defined HOOKED
/* It links the hook, and then the driver. Its frees overflow a cache of 8 MiB, and that is not the hook's business. */
extern int frees_seen;
int cuMemAlloc_v2(Address* block, size_t size);
int cuMemFree_v2(Address block);
int runtime_free(Address block);

int take(Address* block) {
  for (size_t i = 0; i < 6; ++i) {
    if (cuMemAlloc_v2(block, (2 + i / 2 * 2) << 20) || (i % 2 == 0 ? cuMemFree_v2 : runtime_free)(*block)) return 1;
  }
  return frees_seen != 6 || cuMemAlloc_v2(block, 1000);
}

#else
/* Calls `take` in the library that it links or is told of, and prints the size of that block. */
__attribute__((weak)) int take(Address* block);
#ifdef COPIES_VARIABLE
extern Free* cuMemFree_v2;
#endif

int main(int count, char** words) {
  typedef int Take(Address*);
  Take* const call =
      count > 1 ? AS(Take, dlsym(dlopen(words[1], atoi(words[2])), "take")) : take; /* NOLINT(cert-err34-c) */
  void* context = NULL;
  Address block = 0;
  size_t size = 0;
  if (FROM_DRIVER(__typeof__(int(int)), "cuInit")(0) ||
      FROM_DRIVER(__typeof__(int(void**, int)), "cuDevicePrimaryCtxRetain")(&context, 0) ||
      FROM_DRIVER(__typeof__(int(void*)), "cuCtxSetCurrent")(context) || call(&block) ||
      FROM_DRIVER(__typeof__(int(void*, size_t*, Address)), "cuMemGetAddressRange_v2")(NULL, &size, block)) {
    return 1;
  }
#ifdef COPIES_VARIABLE
  if (cuMemFree_v2(block)) return 1;
#endif
  printf("%zu", size);
  return 0;
}
#endif

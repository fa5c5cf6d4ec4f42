/* Test processes run side by side, and each has GPUs of its own unless they are meant to meet. */
#pragma once

#include <stdlib.h> /* NOLINT(modernize-deprecated-headers) */
#include <unistd.h>

/* The last four bytes of a GPU's UUID. */
static inline void fake_cuda_name_machine(unsigned char* bytes) {
  const char* name = getenv("FAKE_CUDA_SHARED");
  if (!name) name = getenv("HUGEFIRST_DEVICE_GROUP");
  unsigned hash = name ? 0 : (unsigned)getpid();
  for (; name && *name; ++name) hash = hash * 31 + (unsigned char)*name;
  for (unsigned i = 0; i < 4; ++i) bytes[i] = (unsigned char)(hash >> 8 * i);
}

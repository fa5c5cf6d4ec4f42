/* Regions for a program that does not link with hugefirst. Without the preload these do nothing. Plain C99.
 * Before glibc 2.34, link with -ldl. */
#ifndef HUGEFIRST_MARK_H
#define HUGEFIRST_MARK_H

#include <dlfcn.h>
#include <string.h>

#include "hugefirst.h"

/* NOLINTBEGIN(modernize-*) */

/* Returns what hugefirst_mark_end() takes, which may be NULL. A null handle is RTLD_DEFAULT, which C99 lacks. */
static inline hugefirst_region* hugefirst_mark_begin(const char* name) {
  void* const found = dlsym(NULL, "hugefirst_region_begin");
  int (*begin)(const char*, hugefirst_region**) = NULL;
  hugefirst_region* region = NULL;
  memcpy(&begin, &found, sizeof found);
  if (begin != NULL) begin(name, &region);
  return region;
}

static inline void hugefirst_mark_end(hugefirst_region* region) {
  void* const found = region != NULL ? dlsym(NULL, "hugefirst_region_end") : NULL;
  int (*end)(hugefirst_region*, hugefirst_region_figures*, size_t) = NULL;
  memcpy(&end, &found, sizeof found);
  if (end != NULL) end(region, NULL, 0);
}

/* NOLINTEND(modernize-*) */

#endif

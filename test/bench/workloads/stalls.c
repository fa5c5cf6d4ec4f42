/* The longest requests of a server's loop, on a machine whose free memory is all in single pages.
 * It takes nearly all memory, so it is for a guest:
 *   stalls fragment COMMAND...   runs the command while every other page of the machine is held
 *   stalls serve                 the loop */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { requests = 400, kept = 8 };

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int by_value(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

/* Each request fills a buffer, and the live ones grow, so that fresh pages are needed throughout. */
static int serve(void) {
  static double times[requests];
  static void* volatile buffers[requests];
  for (size_t i = 0; i < requests; ++i) {
    const size_t size = (size_t)(2 + i % 3) << 20;
    const double start = milliseconds();
    buffers[i] = memset(malloc(size), 1, size); /* NOLINT(clang-analyzer-security.*) */
    if (i >= kept && i % kept != 0) free(buffers[i - kept]);
    times[i] = milliseconds() - start;
  }
  qsort(times, requests, sizeof *times, by_value);
  printf("ms for a request: median %.1f, 99th percentile %.1f, longest %.1f\n", times[requests / 2],
         times[requests * 99 / 100], times[requests - 1]);
  return 0;
}

static int fragment(char** command) {
  const size_t page = (size_t)getpagesize(), length = (size_t)sysconf(_SC_AVPHYS_PAGES) * page - ((size_t)192 << 20);
  char* const all = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (all == MAP_FAILED || madvise(all, length, MADV_NOHUGEPAGE) || madvise(all, length, MADV_DONTFORK)) return 1;
  for (size_t at = 0; at < length; at += page) all[at] = 1;
  for (size_t at = 0; at < length; at += 2 * page) madvise(all + at, page, MADV_DONTNEED);
  if (fork() == 0) _exit(execvp(command[0], command));
  int status = 0;
  return wait(&status) < 0 || status != 0;
}

int main(int count, char** words) {
  return count > 2 && strcmp(words[1], "fragment") == 0 ? fragment(words + 2) : serve();
}

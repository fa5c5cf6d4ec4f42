/* Drops privileges with libpsx, which signals each thread in /proc/self/task and waits until it answers or ends. */
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/psx_syscall.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MiB = 1 << 20 };

static void* idle(void* unused) {
  for (;;) pause();
  return unused;
}

/* Memory that is not yet used gives a background thread something to watch. */
static void take_memory(void) {
  mmap(NULL, 64 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(malloc(32 * MiB), 1, MiB);
  usleep(10000);
}

static int count_threads_without(const char* line) {
  glob_t found;
  if (glob("/proc/self/task/*/status", 0, NULL, &found) != 0) return -1;
  int count = 0;
  for (size_t i = 0; i < found.gl_pathc; ++i) {
    char text[8192] = "";
    FILE* const file = fopen(found.gl_pathv[i], "r");
    if (file == NULL) continue;
    count += fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, line) == NULL;
    fclose(file);
  }
  globfree(&found);
  return count;
}

int main(void) {
  /* First with one thread, and then with two. */
  take_memory();
  if (psx_syscall6(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0) != 0) return perror("prctl"), 1;
  const int may_gain = count_threads_without("NoNewPrivs:\t1");

  pthread_t thread;
  pthread_create(&thread, NULL, idle, NULL);
  take_memory();
  if (cap_set_proc(cap_init()) != 0) return perror("cap_set_proc"), 1;
  const int are_capable = count_threads_without("CapPrm:\t0000000000000000");

  printf("%d threads may gain privileges, and %d have capabilities\n", may_gain, are_capable);
  return may_gain != 0 || are_capable != 0;
}

/* Usage: boehm SECONDS. Threads use both malloc and the Boehm collector, which stops them to mark and to map. */
#define GC_THREADS
#include <gc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { workers = 3, count = 48, block_bytes = 100000, MiB = 1 << 20 };

static atomic_int is_done, damaged, collections;

static void* work(void* unused) {
  while (!is_done) {
    char *native[count], *managed[count];
    for (int i = 0; i < count; ++i) memset(native[i] = malloc(block_bytes), i, block_bytes);
    for (int i = 0; i < count; ++i) memset(managed[i] = GC_MALLOC_ATOMIC(2000), i, 2000);
    for (int i = 0; i < count; ++i) {
      damaged += native[i][block_bytes - 1] != i || managed[i][1999] != i;
      free(native[i]);
    }
  }
  return unused;
}

/* The collector itself seldom maps while the threads are stopped. This makes it do so at every stop. */
static void GC_CALLBACK on_event(GC_EventType event) {
  if (event != GC_EVENT_POST_STOP_WORLD) return;
  ++collections;
  munmap(mmap(NULL, 16 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 16 * MiB);
}

static void* collect(void* unused) {
  for (size_t round = 0; !is_done; ++round) {
    GC_MALLOC_ATOMIC((1 + round % 8) * MiB);
    round % 4 == 0 ? GC_gcollect_and_unmap() : GC_gcollect();
    usleep(500);
  }
  return unused;
}

int main(int word_count, char** words) {
  if (word_count != 2) return 2;
  GC_INIT();
  GC_set_on_collection_event(on_event);
  pthread_t threads[workers + 1];
  for (int i = 0; i <= workers; ++i) pthread_create(&threads[i], NULL, i < workers ? work : collect, NULL);
  /* The collector's signal cuts a sleep short. */
  for (struct timespec left = {atoi(words[1]), 0}; nanosleep(&left, &left) != 0;) continue;
  is_done = 1;
  for (int i = 0; i <= workers; ++i) pthread_join(threads[i], NULL);
  fprintf(stderr, "%d collections\n", collections);
  printf("%d blocks are damaged\n", damaged);
  return damaged != 0 || collections == 0;
}

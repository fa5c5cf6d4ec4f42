/* Puts a marker behind each host block, and aborts if the program has written over it. */
#include <hugefirst/hook.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char marker[8] = "hugef1st";

static int allocate(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  const size_t size = request->size;
  if (size > SIZE_MAX - sizeof marker) return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  request->size += sizeof marker;
  const int status = hugefirst_next_allocate(next, request, block);
  if (status != HUGEFIRST_OK) return status;
  memcpy((char*)block->address + size, marker, sizeof marker);
  block->size = size; /* The program may use no more than this. */
  return HUGEFIRST_OK;
}

static void release(void* context, hugefirst_block* block, const hugefirst_next* next) {
  if (memcmp((char*)block->address + block->size, marker, sizeof marker) != 0) {
    fprintf(stderr, "a block of %zu bytes was overrun\n", block->size);
    abort();
  }
  block->size += sizeof marker; /* As it came from next. */
  hugefirst_next_release(next, block);
}

static const char* start(int argc, char** argv) {
  const hugefirst_hook hook = {.version = HUGEFIRST_INTERFACE_VERSION,
                               .spaces = HUGEFIRST_HOST,
                               .allocate = allocate,
                               .release = release,
                               .match = argc > 1 ? argv[1] : NULL};
  return hugefirst_hook_register(&hook) == HUGEFIRST_OK ? NULL : "it takes one argument, such as size<=4K";
}

HUGEFIRST_PLUGIN(start);

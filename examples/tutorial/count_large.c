/* Counts the host blocks of 1 MiB or more, and adds that to the summary. */
#include <hugefirst/hook.h>

static _Atomic uint64_t blocks;

static int allocate(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  ++blocks;
  return hugefirst_next_allocate(next, request, block);
}

static void add_row(void* context) { hugefirst_set_row("large blocks", blocks, 0); }

static const char* start(int argc, char** argv) {
  const hugefirst_hook hook = {
      .version = HUGEFIRST_INTERFACE_VERSION, .spaces = HUGEFIRST_HOST, .min_size = 1 << 20, .allocate = allocate};
  hugefirst_at_exit(add_row, NULL, 0);
  return hugefirst_hook_register(&hook) == HUGEFIRST_OK ? NULL : "the hook was refused";
}

HUGEFIRST_PLUGIN(start);

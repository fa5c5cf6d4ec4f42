/* A plugin that registers a hook which refuses everything, and then turns out to be unusable in the way FAULT names. */
#include <hugefirst/hook.h>

static int refuse(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  (void)context, (void)request, (void)block, (void)next;
  return HUGEFIRST_ERROR_OUT_OF_MEMORY;
}

__attribute__((constructor)) static void construct(void) {
  const hugefirst_hook hook = {.version = FAULT == 1 ? 99 : 1, .spaces = HUGEFIRST_HOST, .allocate = refuse};
  hugefirst_hook_register(&hook);
}

#if FAULT != 1
static const char* start(int argc, char** argv) { return argv[argc - 1]; }

const hugefirst_plugin_entry hugefirst_plugin = {FAULT == 2 ? 99 : 1, start};
#endif

/* A hook on every host call that only passes it on, both ways. */
#include <hugefirst/hook.h>

static int allocate(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  (void)context;
  return hugefirst_next_allocate(next, request, block);
}

static void release(void* context, hugefirst_block* block, const hugefirst_next* next) {
  (void)context;
  hugefirst_next_release(next, block);
}

__attribute__((constructor)) static void construct(void) {
  const hugefirst_hook hook = {HUGEFIRST_INTERFACE_VERSION, HUGEFIRST_HOST, 0, allocate, release, NULL, NULL, 0};
  hugefirst_hook_register(&hook);
}

/* An allocator whose free is an IFUNC, and which stops if it is given another's block. */
#include <stddef.h>

static _Alignas(16) char heap[1 << 16];
static size_t used;

static void checked_free(void* block) {
  if (block != NULL && (size_t)((char*)block - heap) >= sizeof heap) __builtin_trap();
}

__attribute__((used)) static void (*choose_free(void))(void*) { return checked_free; }

void* malloc(size_t size) { return heap + (used += (size + 15) / 16 * 16) - (size + 15) / 16 * 16; }
void free(void* block) __attribute__((ifunc("choose_free")));

/* Lends out whichever allocator it was bound to, which after dlmopen or RTLD_DEEPBIND is not the program's. */
#include <malloc.h>
#include <stdlib.h>

void* module_malloc(size_t size) { return malloc(size); }
void* module_realloc(void* block, size_t size) { return realloc(block, size); }
void module_free(void* block) { free(block); }
size_t module_usable_size(void* block) { return malloc_usable_size(block); }

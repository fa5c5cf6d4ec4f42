// A library that is loaded with RTLD_DEEPBIND, and so finds libc's allocator before any preloaded one.
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <string>

extern "C" {

void* deep_allocate(std::size_t size) { return std::memset(malloc(size), 1, size); }
void* deep_resize(void* block, std::size_t size) { return realloc(block, size); }
void deep_free(void* block) { free(block); }
std::size_t deep_size(void* block) { return malloc_usable_size(block); }

// libc and libstdc++ were bound before this library was.
std::size_t deep_use_runtimes(const char* text) {
  char* const copy = strdup(text);
  const std::size_t size = (std::string(100, 'x') + copy).size();
  free(copy);
  return size;
}
}

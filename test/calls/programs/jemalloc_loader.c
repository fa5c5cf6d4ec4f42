/* Usage: jemalloc_loader MODULE WAY. Is linked with jemalloc, but only the module that it loads calls it by name. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char** words) {
  alarm(60);
  void* const module = count == 3 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (module == NULL) return fputs("the module cannot be loaded\n", stderr), 1;
  int (*const mix)(const char*, size_t) = (int (*)(const char*, size_t))dlsym(module, "mix");
  const size_t sizes[] = {100, 3000, 70000, 4 << 20};
  for (int i = 0; i < 4; ++i) {
    /* Enough small blocks to overflow a thread's cache, where a stranger's block would lie unnoticed. */
    for (int round = 0; round < (i < 2 ? 1000 : 3); ++round) {
      if (!mix(words[2], sizes[i])) return fprintf(stderr, "a wrong answer for %zu bytes\n", sizes[i]), 1;
    }
  }
  return 0;
}

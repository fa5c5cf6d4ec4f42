/* Uses blocks from before main. With "preinit" it allocates even before libc has set up the environment. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char* early_blocks[2];
extern int early_handler_runs;
static void* first_block;

static void preinit(int argc, char** argv, char** environment) {
  (void)argv, (void)environment;
  if (argc > 1) first_block = malloc(5000);
}

__attribute__((section(".preinit_array"), used)) static void (*const preinit_entry)(int, char**, char**) = preinit;

int main(void) {
  char* const grown = realloc(early_blocks[0], 5 << 20);
  char* const shrunk = realloc(early_blocks[1], 100);
  const pid_t child = fork();
  if (child == 0) _exit(early_handler_runs);
  int status = 0;
  waitpid(child, &status, 0);
  printf("%c%c handlers %d %d offset %d\n", grown[99], shrunk[99], early_handler_runs, WEXITSTATUS(status),
         (int)((uintptr_t)first_block % 4096));
  free(grown);
  free(shrunk);
  free(first_block);
  return 0;
}

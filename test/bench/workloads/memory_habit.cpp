// Ways to hold memory that RSS gets wrong. Usage: memory_habit NAME. It then idles until its standard input ends.
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace {

constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, piece_bytes = 256 * KiB;

char* filled(void* block, std::size_t size) {
  if (block == nullptr || block == MAP_FAILED) std::abort();
  std::memset(block, 1, size);
  asm volatile("" : : "r"(block) : "memory");
  return static_cast<char*>(block);
}

std::vector<char*> take(std::size_t size, std::size_t total) {
  std::vector<char*> blocks(total / size);
  for (char*& block : blocks) block = filled(std::malloc(size), size);
  return blocks;
}

void thin_out_a_mapping(int (*give_back)(void*, std::size_t)) {
  char* const start =
      static_cast<char*>(mmap(nullptr, 512 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (std::size_t at = 0; at < 512 * MiB; at += piece_bytes) filled(start + at, piece_bytes);
  for (std::size_t at = 0; at < 512 * MiB; at += 8 * piece_bytes) give_back(start + at + piece_bytes, 7 * piece_bytes);
}

[[noreturn]] void idle() {
  for (char ignored = 0; read(STDIN_FILENO, &ignored, 1) > 0;) continue;
  _exit(0);
}

void start_workers() {
  for (const std::size_t size : {200UL, 8 * KiB, 200 * KiB, 3 * MiB, 20 * MiB, 50 * MiB}) {
    std::array<int, 2> ends{};
    char done = 0;
    if (pipe(ends.data()) != 0) std::abort();
    if (fork() == 0) {
      for (char* const block : take(size, 200 * MiB)) std::free(block);
      write(ends[1], &done, 1) == 1 ? idle() : std::abort();
    }
    if (read(ends[0], &done, 1) != 1) std::abort();
  }
}

struct Habit {
  std::string_view name;
  void (*run)();
};

constexpr Habit habits[] = {
    {"discard",
     [] { thin_out_a_mapping([](void* start, std::size_t size) { return madvise(start, size, MADV_DONTNEED); }); }},
    {"unmap", [] { thin_out_a_mapping(munmap); }},
    {"free",
     [] {
       const std::vector<char*> blocks = take(piece_bytes, 512 * MiB);
       for (std::size_t i = 0; i < blocks.size(); ++i) {
         if (i % 8 != 0) std::free(blocks[i]);
       }
     }},
    {"aligned",
     [] {
       for (int i = 0; i < 8000; ++i) filled(memalign(256 * KiB, 8 * KiB), 8 * KiB);
     }},
    {"odd", [] { take(1'100'000, 512 * MiB); }},
    {"workers", start_workers},
};

}  // namespace

int main(int argc, char** argv) {
  for (const Habit& habit : habits) {
    if (argc != 2 || habit.name != argv[1]) continue;
    habit.run();
    std::puts("metric=1");
    std::fflush(stdout);
    idle();
  }
  std::fputs("usage: memory_habit NAME\n", stderr);
  return 2;
}

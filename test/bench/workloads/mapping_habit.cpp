// Ways to use memory that does not come from malloc. Usage: mapping_habit NAME
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;
constexpr int read_write = PROT_READ | PROT_WRITE;

char* checked(void* address) {
  if (address == MAP_FAILED) std::abort();
  return static_cast<char*>(address);
}

char* map(std::size_t length, int protection = read_write) {
  return checked(mmap(nullptr, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

char* map_shared(std::size_t length, int descriptor = -1) {
  return checked(mmap(nullptr, length, read_write, MAP_SHARED | (descriptor < 0 ? MAP_ANONYMOUS : 0), descriptor, 0));
}

void fill(char* start, std::size_t length, int byte = 1) {
  // In steps, since memset may write a long range in any order.
  for (std::size_t at = 0; at < length; at += 64 * KiB) {
    std::memset(start + at, byte, 64 * KiB);
    asm volatile("" : : "r"(start) : "memory");
  }
}

void touch_sparsely(volatile char* start, std::size_t length) {
  for (std::size_t at = 0; at < length; at += 512 * KiB) start[at] = 1;
}

struct Habit {
  std::string_view name;
  void (*run)();
};

constexpr Habit habits[] = {
    {"dense", [] { fill(map(GiB), GiB); }},
    {"zeros", [] { fill(map(GiB), GiB, 0); }},
    {"committed",
     [] {
       char* const start = map(GiB, PROT_NONE);
       for (std::size_t at = 0; at < GiB; at += 16 * MiB) {
         mprotect(start + at, 16 * MiB, read_write);
         fill(start + at, 16 * MiB);
       }
     }},
    {"arenas",
     [] {
       for (std::size_t done = 0; done < GiB; done += 256 * KiB) fill(map(256 * KiB), 256 * KiB);
     }},
    {"remapped",
     [] {
       char* start = map(MiB);
       for (std::size_t length = MiB; length < GiB; length *= 2) {
         start = checked(mremap(start, length, 2 * length, MREMAP_MAYMOVE));
         fill(start + length, length);
       }
     }},
    {"sbrk",
     [] {
       for (std::size_t done = 0; done < GiB; done += 8 * MiB) fill(checked(sbrk(8 * MiB)), 8 * MiB);
     }},
    {"sparse",
     [] {
       for (int round = 0; round < 8; ++round) touch_sparsely(map(4 * GiB), 4 * GiB);
     }},
    {"purged",
     [] {
       for (int round = 0; round < 8; ++round) {
         char* const start = map(128 * MiB);
         fill(start, 128 * MiB);
         madvise(start, 128 * MiB, MADV_DONTNEED);
         touch_sparsely(start, 128 * MiB);
       }
     }},
    {"dense-then-sparse",
     [] {
       char* const start = map(4 * GiB);
       fill(start, 256 * MiB);
       touch_sparsely(start, 4 * GiB);
       for (int round = 0; round < 2000; ++round) touch_sparsely(map(MiB), MiB);
     }},
    {"loop",
     [] {
       for (int round = 0; round < 200'000; ++round) {
         char* const start = map(64 * KiB);
         touch_sparsely(start, 64 * KiB);
         munmap(start, 64 * KiB);
       }
     }},
    {"untouched-loop",
     [] {
       for (int round = 0; round < 500'000; ++round)
         munmap(map(round % 2 == 0 ? 4 * KiB : 64 * KiB), round % 2 == 0 ? 4 * KiB : 64 * KiB);
     }},
    {"shared-sparse",
     [] { touch_sparsely(map_shared(4 * GiB), 4 * GiB), touch_sparsely(map_shared(4 * GiB), 4 * GiB); }},
    {"shared-small",
     [] {
       for (int round = 0; round < 5000; ++round) fill(map_shared(64 * KiB), 64 * KiB);
     }},
    {"shared-loop",
     [] {
       const int descriptor = memfd_create("loop", 0);
       if (ftruncate(descriptor, 16 * MiB) != 0) std::abort();
       for (int round = 0; round < 100'000; ++round) {
         char* const start = map_shared(16 * MiB, descriptor);
         touch_sparsely(start, MiB);
         munmap(start, 16 * MiB);
       }
     }},
};

}  // namespace

int main(int argc, char** argv) {
  for (const Habit& habit : habits) {
    if (argc == 2 && habit.name == argv[1]) return habit.run(), 0;
  }
  std::fputs("usage: mapping_habit NAME\n", stderr);
  return 2;
}

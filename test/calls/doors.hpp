// The calls on memory, through libc's function of that name or through syscall(). Both pass the library.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>

#include "os/libc.hpp"
#include "test/harness/scenario.hpp"

namespace test {

constexpr int read_write = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Newer than the headers that we build with.
constexpr int populate_read = 22, populate_write = 23, collapse = 25, guard_install = 102, guard_remove = 103;
constexpr long mseal_call = 462;

// Past libc, so that the library cannot see it. A failure is minus its error.
template <class... Arguments>
long raw_call(long number, Arguments... arguments) {
  return hf::arch::system_call(number, (long)arguments...);  // Pointers and integers alike.
}

// A child for which no fork handler runs. It has to leave by raw_exit.
inline pid_t raw_fork() { return static_cast<pid_t>(raw_call(SYS_clone, SIGCHLD)); }

[[noreturn]] inline void raw_exit(int status) {
  for (;;) raw_call(SYS_exit_group, status);
}

struct Door {
  const char* name;
  bool is_libc;

  char* map(void* at, std::size_t size, int protection = read_write, int flags = anonymous, int file = -1) const {
    return is_libc
               ? static_cast<char*>(mmap(at, size, protection, flags, file, 0))
               : reinterpret_cast<char*>(syscall(SYS_mmap, at, size, long{protection}, long{flags}, long{file}, 0L));
  }
  char* remap(void* at, std::size_t size, std::size_t new_size, int flags, void* target = nullptr) const {
    return is_libc ? static_cast<char*>(mremap(at, size, new_size, flags, target))
                   : reinterpret_cast<char*>(syscall(SYS_mremap, at, size, new_size, long{flags}, target));
  }
  long unmap(void* at, std::size_t size) const { return is_libc ? munmap(at, size) : syscall(SYS_munmap, at, size); }
  long protect(void* at, std::size_t size, int protection) const {
    return is_libc ? mprotect(at, size, protection) : syscall(SYS_mprotect, at, size, long{protection});
  }
  long protect_by_key(void* at, std::size_t size, int protection, int key) const {
    return is_libc ? pkey_mprotect(at, size, protection, key)
                   : syscall(SYS_pkey_mprotect, at, size, long{protection}, long{key});
  }
  long advise(void* at, std::size_t size, int advice) const {
    return is_libc ? madvise(at, size, advice) : syscall(SYS_madvise, at, size, long{advice});
  }
  long lock(void* at, std::size_t size) const { return is_libc ? mlock(at, size) : syscall(SYS_mlock, at, size); }
  long lock_on_fault(void* at, std::size_t size) const {
    return is_libc ? mlock2(at, size, MLOCK_ONFAULT) : syscall(SYS_mlock2, at, size, long{MLOCK_ONFAULT});
  }
  long unlock(void* at, std::size_t size) const { return is_libc ? munlock(at, size) : syscall(SYS_munlock, at, size); }
};

constexpr Door by_libc{"by libc", true}, by_syscall{"by syscall()", false};
constexpr std::array doors{by_libc, by_syscall};

inline char* page_floor(char* address) { return address - reinterpret_cast<std::uintptr_t>(address) % page_size; }
inline char* page_ceiling(char* address) { return page_floor(address + page_size - 1); }

// Writes to every page.
inline char* touch(char* start, std::size_t size, char value = 1) {
  for (std::size_t at = 0; at < size; at += page_size) start[at] = value;
  return opaque(start);
}

inline bool was_touched(const char* start, std::size_t size, char value = 1) {
  for (std::size_t at = 0; at < size; at += page_size) {
    if (opaque(start)[at] != value) return false;
  }
  return true;
}

// A mapping whose start was filled slowly enough for auto to advise a part of it, which divides it in the kernel.
struct HalfFilled {
  static constexpr std::size_t size = 64 * MiB, filled = 10 * MiB;

  explicit HalfFilled(const Door& door = by_libc) : start(door.map(nullptr, size)) {
    CHECK(start != MAP_FAILED);
    for (std::size_t at = 0; at < filled; at += MiB) touch(start + at, MiB), usleep(1000);
  }

  void check_that_it_grows(const Door& door = by_libc) const {
    char* const grown = door.remap(start, size, 2 * size, MREMAP_MAYMOVE);
    CHECK_EQ(grown == MAP_FAILED ? errno : 0, 0);
    CHECK(was_touched(grown, filled) && grown[filled] == 0 && grown[2 * size - 1] == 0);
    CHECK_EQ(door.unmap(grown, 2 * size), 0);
  }

  char* start;
};

}  // namespace test

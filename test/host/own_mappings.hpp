// For scenarios about the memory that a program maps itself.
#pragma once

#include <sys/mman.h>

#include <cstring>

#include "test/host/background_naps.hpp"

namespace test {

inline constexpr int readable_and_writable = PROT_READ | PROT_WRITE, private_anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

inline char* map_own(std::size_t size, int protection = readable_and_writable, int flags = private_anonymous,
                     void* address = nullptr) {
  void* const start = mmap(address, size, protection, flags, -1, 0);
  CHECK(start != MAP_FAILED);
  return static_cast<char*>(start);
}

// So slowly that the background thread keeps up, however busy the machine is.
inline void write_slowly(char* start, std::size_t size, char value = 1) {
  for (std::size_t done = 0; done < size; done += MiB) {
    std::memset(start + done, value, std::min(MiB, size - done));
    let_the_background_look();
  }
}

inline void write_sparsely(char* start, std::size_t size) {
  for (std::size_t at = 0; at < size; at += MiB) opaque(start)[at] = 1;
}

// What was filled before the background thread got there is collapsed at leisure, after very many of its looks during a
// fill.
inline bool turns_huge(const char* start, std::size_t size, std::size_t slack = 4 * MiB) {
  const auto is_huge = [&] { return pages_around(start, size).huge_bytes + slack >= size; };
  for (int i = 0; i < 5000 && !is_huge(); ++i) let_the_background_look();
  return is_huge();
}

}  // namespace test

// Address space for unit tests, and what the kernel says about it.
#pragma once

#include <sys/mman.h>

#include <cstdio>

#include "core/size.hpp"
#include "os/memory.hpp"
#include "test/harness/process.hpp"

namespace test {

// On normal pages, with nothing mapped in the granule after it.
inline char* map_granules(std::size_t bytes) {
  char* const start = static_cast<char*>(
      hf::os::map_aligned(bytes + hf::huge_page_bytes, hf::huge_page_bytes, PROT_READ | PROT_WRITE, MAP_NORESERVE));
  munmap(start + bytes, hf::huge_page_bytes);
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return start;
}

// The bytes of a range whose mappings have this among their VmFlags.
inline std::size_t bytes_flagged(const char* flag, const void* start, std::size_t length) {
  std::size_t total = 0;
  std::uintptr_t low = 0, high = 0;
  for (const std::string& line : split(read_file("/proc/self/smaps"), "\n")) {
    if (std::uintptr_t from = 0, to = 0; std::sscanf(line.c_str(), "%lx-%lx", &from, &to) == 2) {
      low = std::max(from, hf::to_number(start));
      high = std::min(to, hf::to_number(start) + length);
    }
    if (line.starts_with("VmFlags:") && contains(line, std::string(" ") + flag))
      total += hf::saturating_minus(high, low);
  }
  return total;
}

inline std::size_t advised_huge_bytes(const void* start, std::size_t length) {
  return bytes_flagged("hg", start, length);
}

}  // namespace test

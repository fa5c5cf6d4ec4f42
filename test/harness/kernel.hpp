// What the kernel says about this process's memory. It reads /proc/self/smaps, which the library never does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace test {

struct Pages {
  std::size_t span_bytes = 0;  // The 2 MiB pages that the range touches.
  std::size_t resident_bytes = 0, huge_bytes = 0, hugetlb_bytes = 0, locked_bytes = 0;
  bool is_shared = false;

  bool are_all_huge() const { return huge_bytes == span_bytes; }
};

Pages pages_around(const void* address, std::size_t size);

// madvise by the system call itself, which the library cannot see. Returns 0 or minus the error.
long advise_unseen(std::uintptr_t start, std::size_t length, int advice);

// As the kernel does where memory is advised against huge pages.
bool refuses_to_collapse(const void* address);

// A line of /proc/self/status, such as "VmRSS", in bytes.
std::size_t status_bytes(const std::string& name);
std::size_t huge_bytes_of_process();
std::size_t mapping_count();
std::size_t descriptor_count();
std::size_t thread_count();
long page_faults();

// Skips the scenario on a system that gives no transparent huge pages.
void need_thp();

// Sets the hard limit, and a much lower soft one. Skips the scenario if the hard one is lower and cannot be raised.
void limit_locked_memory(std::size_t bytes);

// Goes on with that limit, as a user without privileges.
void become_unprivileged(std::size_t locked_limit_bytes);

// Allocates, writes and frees a block of each kind.
void allocate_every_kind();

// From malloc, with every byte written.
char* touched(std::size_t size);

// A pattern that depends on the offset and the seed.
void fill(void* block, std::size_t size, unsigned seed = 1);
bool is_filled(const void* block, std::size_t size, unsigned seed = 1);
bool is_zero(const void* block, std::size_t size);

}  // namespace test

#include "test/harness/kernel.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdio>
#include <cstring>

#include "os/arch/instructions.hpp"
#include "test/harness/scenario.hpp"

namespace test {
namespace {

unsigned char pattern(std::size_t offset, unsigned seed) {
  return static_cast<unsigned char>(offset + offset / 4093 + offset / (2 * MiB) + std::size_t{seed} * 37);
}

}  // namespace

long advise_unseen(std::uintptr_t start, std::size_t length, int advice) {
  return hf::arch::system_call(SYS_madvise, static_cast<long>(start), static_cast<long>(length), advice);
}

bool refuses_to_collapse(const void* address) {
  constexpr int collapse = 25;
  return advise_unseen(reinterpret_cast<std::uintptr_t>(address) / (2 * MiB) * (2 * MiB), 2 * MiB, collapse) != 0;
}

Pages pages_around(const void* address, std::size_t size) {
  constexpr std::size_t huge = 2 * MiB;
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t start = number / huge * huge, end = (number + size + huge - 1) / huge * huge;
  // smaps speaks of whole mappings. Giving the range a flag of its own makes it one, and splits no huge page. That
  // goes past libc, or the library would take it for a change that it has to undo.
  advise_unseen(start, end - start, MADV_DONTDUMP);
  const std::string text = read_file("/proc/self/smaps");
  advise_unseen(start, end - start, MADV_DODUMP);

  Pages pages{end - start};
  bool is_inside = false;
  for (const std::string& line : split(text, "\n")) {
    std::uintptr_t low = 0, high = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx", &low, &high) == 2) {
      is_inside = low < end && high > start;
      if (low <= number && number < high) pages.is_shared = split(line, " ").at(1).back() == 's';
    } else if (is_inside && line.ends_with(" kB")) {
      const std::string name = line.substr(0, line.find(':'));
      const std::size_t bytes = std::stoul(line.substr(name.size() + 1)) * KiB;
      const bool is_hugetlb = name.ends_with("_Hugetlb");
      if (name == "Rss" || is_hugetlb) pages.resident_bytes += bytes;
      if (name == "AnonHugePages" || name == "ShmemPmdMapped" || is_hugetlb) pages.huge_bytes += bytes;
      if (is_hugetlb) pages.hugetlb_bytes += bytes;
      if (name == "Locked") pages.locked_bytes += bytes;
    }
  }
  return pages;
}

std::size_t status_bytes(const std::string& name) {
  const std::string text = read_file("/proc/self/status");
  return std::stoul(text.substr(text.find(name + ':') + name.size() + 1)) * KiB;
}

std::size_t huge_bytes_of_process() {
  return std::stoul(split(read_file("/proc/self/smaps_rollup"), "AnonHugePages:").at(1)) * KiB;
}

std::size_t mapping_count() { return split(read_file("/proc/self/maps"), "\n").size(); }

std::size_t descriptor_count() {
  const std::filesystem::directory_iterator entries("/proc/self/fd");
  return static_cast<std::size_t>(std::distance(begin(entries), end(entries)));
}

std::size_t thread_count() { return status_bytes("Threads") / KiB; }

long page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

void need_thp() {
  const std::string mode = read_file("/sys/kernel/mm/transparent_hugepage/enabled");
  if (mode.empty() || contains(mode, "[never]")) skip("this system has no transparent huge pages");
  if (page_size != 4 * KiB) skip("it needs transparent huge pages of 2 MiB that the kernel reports");
}

void limit_locked_memory(std::size_t bytes) {
  const rlimit limit{64 * KiB, bytes};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0) skip("the hard locked-memory limit is too low");
}

void become_unprivileged(std::size_t locked_limit_bytes) {
  limit_locked_memory(locked_limit_bytes);
  if (getuid() == 0) CHECK(setgid(65534) == 0 && setuid(65534) == 0);
  prctl(PR_SET_DUMPABLE, 1);  // Or /proc/self would stay root's.
}

void allocate_every_kind() {
  for (const std::size_t size : {24UL, 3000UL, 70 * KiB, 3 * MiB}) {
    char* const block = static_cast<char*>(opaque(malloc(size)));
    CHECK(block != nullptr);
    block[0] = 1;
    free(opaque(block));
  }
}

char* touched(std::size_t size) { return static_cast<char*>(opaque(std::memset(opaque(malloc(size)), 1, size))); }

void fill(void* block, std::size_t size, unsigned seed) {
  auto* const bytes = static_cast<unsigned char*>(block);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = pattern(i, seed);
}

bool is_filled(const void* block, std::size_t size, unsigned seed) {
  const auto* const bytes = static_cast<const unsigned char*>(block);
  for (std::size_t i = 0; i < size; ++i) {
    if (bytes[i] != pattern(i, seed)) return false;
  }
  return true;
}

bool is_zero(const void* block, std::size_t size) {
  const auto* const bytes = static_cast<const char*>(block);
  return size == 0 || (bytes[0] == 0 && std::memcmp(bytes, bytes + 1, size - 1) == 0);
}

}  // namespace test

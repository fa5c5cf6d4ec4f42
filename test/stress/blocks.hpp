// Blocks of every space, each of whose bytes is known.
#pragma once

#include <malloc.h>

#include <cstring>

#include "test/harness/api.hpp"

#if WITH_CUDA
#include "test/gpu/gpu.hpp"
#endif

// Under the sanitizers the library is linked, and has its malloc family under other names.
#if IS_LINKED
extern "C" {
decltype(malloc) hugefirst_test_malloc;
decltype(calloc) hugefirst_test_calloc;
decltype(realloc) hugefirst_test_realloc;
decltype(memalign) hugefirst_test_memalign;
decltype(free) hugefirst_test_free;
decltype(malloc_trim) hugefirst_test_malloc_trim;
}
#define OURS(name) hugefirst_test_##name
#else
#define OURS(name) name
#endif

namespace test {

// The sanitizers are here for the library's code, and would make these far slower.
[[gnu::no_sanitize("address", "thread", "undefined"), gnu::noinline]] inline void write_words(void* start,
                                                                                              std::size_t size,
                                                                                              std::uint64_t seed) {
  for (std::size_t i = 0; i < size / 8; ++i) static_cast<std::uint64_t*>(start)[i] = seed * (i + 1);
}

[[gnu::no_sanitize("address", "thread", "undefined"), gnu::noinline]] inline bool has_words(const void* start,
                                                                                            std::size_t size,
                                                                                            std::uint64_t seed) {
  std::uint64_t differences = 0;
  for (std::size_t i = 0; i < size / 8; ++i)
    differences |= static_cast<const std::uint64_t*>(start)[i] ^ seed * (i + 1);
  return differences == 0;
}

struct Block {
  std::uint32_t space = HUGEFIRST_HOST;
  void* address = nullptr;
  std::size_t size = 0;  // A multiple of 8.
  std::uint64_t seed = 0;

  void write(std::uint64_t new_seed) {
    seed = new_seed;
    if (space != HUGEFIRST_DEVICE) return write_words(address, size, seed);
#if WITH_CUDA
    void* const staging = OURS(malloc)(size);
    write_words(staging, size, seed);
    CU(cuMemcpyHtoD(as_address(address), staging, size));
    OURS(free)(staging);
#endif
  }

  void check() const {
    if (space != HUGEFIRST_DEVICE) return CHECK(has_words(address, size, seed));
#if WITH_CUDA
    void* const staging = OURS(malloc)(size);
    CU(cuMemcpyDtoH(staging, as_address(address), size));
    CHECK(has_words(staging, size, seed));
    OURS(free)(staging);
#endif
  }

  void release() {
    space == HUGEFIRST_HOST ? OURS(free)(address) : CHECK_EQ(hugefirst_free(space, address), HUGEFIRST_OK);
    *this = {};
  }
};

}  // namespace test

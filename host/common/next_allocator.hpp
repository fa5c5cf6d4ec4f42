// The allocator behind ours in the search order, which serves the host space under the policy `off`.
#pragma once

#include <gnu/libc-version.h>
#include <malloc.h>

#include <cstdlib>

#include "os/libc.hpp"
#include "os/loader.hpp"

namespace hf::next_allocator {

// NOLINTBEGIN(readability-identifier-naming)
inline constinit loader::Next<void*(std::size_t)> malloc("malloc");
inline constinit loader::Next<void*(std::size_t, std::size_t)> calloc("calloc");
inline constinit loader::Next<void*(void*, std::size_t)> realloc("realloc");
inline constinit loader::Next<void*(std::size_t, std::size_t)> memalign("memalign");
inline constinit loader::Next<void(void*)> free("free");
inline constinit loader::Next<std::size_t(void*)> usable_size("malloc_usable_size");
inline constinit loader::Next<int(std::size_t)> trim("malloc_trim");
inline constinit loader::Next<int(int, int)> set_option("mallopt");
inline constinit loader::Next<struct mallinfo2()> info("mallinfo2");
inline constinit loader::Next<struct mallinfo()> narrow_info("mallinfo");
// NOLINTEND(readability-identifier-naming)

// At start-up, because a lookup later on would clear the error that a program is about to read from dlerror.
inline void find_all() noexcept {
  [](auto&... functions) { (functions.get(), ...); }(malloc, calloc, realloc, memalign, free, usable_size, trim,
                                                     set_option);
  // A lookup that fails would allocate its message.
  strverscmp(gnu_get_libc_version(), "2.33") >= 0 ? void(info.get()) : void(narrow_info.get());
}

}  // namespace hf::next_allocator

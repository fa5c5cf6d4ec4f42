// The jemalloc that is linked in. cmake/Jemalloc.cmake gives its public names the prefix hf_je_.
#pragma once

#include <jemalloc/jemalloc.h>

#include <cstddef>

#include "core/text.hpp"

extern "C" {
decltype(malloc) hf_je_malloc;
decltype(calloc) hf_je_calloc;
decltype(realloc) hf_je_realloc;
decltype(free) hf_je_free;
decltype(mallocx) hf_je_mallocx;
decltype(dallocx) hf_je_dallocx;
decltype(nallocx) hf_je_nallocx;
decltype(mallctl) hf_je_mallctl;
decltype(malloc_usable_size) hf_je_malloc_usable_size;
}

namespace hf::jemalloc {

// Starts it, with blocks of 8 bytes and less aligned to 16 like all others.
void start() noexcept;

template <class Value>
Value get(const char* name) noexcept {
  Value value{};
  std::size_t size = sizeof value;
  return hf_je_mallctl(name, &value, &size, nullptr, 0) == 0 ? value : Value{};
}

template <class Value>
bool set(const char* name, Value value) noexcept {
  return hf_je_mallctl(name, nullptr, nullptr, &value, sizeof value) == 0;  // NOLINT(bugprone-sizeof-expression)
}

inline void run(const char* name) noexcept { hf_je_mallctl(name, nullptr, nullptr, nullptr, 0); }

}  // namespace hf::jemalloc

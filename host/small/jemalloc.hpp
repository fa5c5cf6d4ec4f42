// The jemalloc that is linked in. cmake/Jemalloc.cmake gives its public names the prefix hf_je_.
#pragma once

#include <jemalloc/jemalloc.h>

#include <cstddef>

#include "core/text.hpp"

namespace hf::jemalloc {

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

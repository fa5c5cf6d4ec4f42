// mremap. The kernel resizes only what is one mapping, and our advice may have made several of the program's one.
#pragma once

#include <cstddef>

#include "core/span.hpp"

namespace hf::mappings {

struct Remap {
  void* address;
  std::size_t length, new_length;
  int flags;
  void* target;
};

// `make` is the call itself. Both return the new address, or minus the error.
long remap(const Remap& call, long (*make)(const Remap&) noexcept) noexcept;

}  // namespace hf::mappings

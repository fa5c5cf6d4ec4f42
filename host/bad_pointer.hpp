// What happens when a program frees what is not a live block.
#pragma once

#include <cstdlib>

#include "os/warn.hpp"
#include "runtime/page_map.hpp"

namespace hf::host {

// As glibc does, since the program has gone wrong and going on could hand one block out twice.
[[noreturn, gnu::cold]] inline void refuse_pointer() noexcept {
  warn("free() or realloc() was given a pointer that is not a live block: a double free, or a damaged heap");
  std::abort();
}

// A pointer that was never ours may be from an allocator that ran before us.
[[gnu::cold]] inline void refuse_unless_foreign(const void* block) noexcept {
  static constinit WarnOnce warn_once;
  const Granule* const granule = page_map::find(block);
  if (granule != nullptr && granule->has_been_ours) refuse_pointer();
  warn_once("free() or realloc() was given a pointer that is not a live block of ours; it is left alone");
}

}  // namespace hf::host

// Making the mapping of a large block longer, with its pages kept.
#pragma once

#include <cstddef>

#include "runtime/page_map.hpp"

namespace hf::large_blocks {

struct Growth {
  Backing backing;
  std::size_t length;  // The new one, in whole granules.
  std::size_t alignment;
  bool needs_proof;
  bool is_changed;  // Then the new part must not continue the last mapping, which may be a file's.
};

// Returns where it then starts, with an entry in the page map; or null, with it as it was.
char* grow_mapping(char* start, std::size_t length, const Growth& growth) noexcept;

}  // namespace hf::large_blocks

// Where in its first page a large block starts.
//
// If arrays all start on a page, the elements that a loop uses together compete for the same few sets of each cache.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "core/size.hpp"
#include "runtime/fast_path_limit.hpp"

namespace hf::colouring {

inline constexpr std::size_t line_bytes = 64;

// Sizes that are powers of two gain most, but their last bytes then need another granule, which slows a short block.
inline constexpr std::size_t min_bytes_to_reach_further = 8 * MiB;

// For an offset of whole lines.
inline std::size_t take(std::size_t offset) noexcept {
  fast_path::ignore_on_free((min_page_bytes - line_bytes) | offset);
  return offset;
}

inline std::size_t next_offset(std::size_t size, std::size_t alignment) noexcept {
  // Near the golden section of a page, so that any few blocks in a row lie far apart.
  constexpr std::size_t step_bytes = 39 * line_bytes;
  static constinit std::atomic<std::size_t> blocks = 0;
  const std::size_t offset = round_down(++blocks * step_bytes % min_page_bytes, std::max(alignment, line_bytes));
  if (offset == 0 || (size + offset > round_up(size, huge_page_bytes) && size < min_bytes_to_reach_further)) return 0;
  return take(offset);
}

}  // namespace hf::colouring

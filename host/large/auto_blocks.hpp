// A large block as a client of the density engine, from its first byte to its last.
#pragma once

#include <optional>

#include "host/density/predictor.hpp"
#include "runtime/page_map.hpp"

namespace hf::auto_blocks {

// Each samples the last range of the block's call site. For a block that realloc is about to resize, that is the site
// which made it.
density::Source source_of_new(const void* caller) noexcept;
density::Source source_of_resized(const Granule& granule) noexcept;

// The part of a block of this size that may be on huge pages: with its last granule if that wastes little enough.
std::size_t advisable_length(density::Source source, std::size_t size) noexcept;

struct Layout {
  Span pages;                   // The block's.
  std::size_t advisable_bytes;  // From advisable_length.
  std::size_t old_bytes;        // At its start: not fresh, in whole granules.
  bool is_reused;               // Those are another block's resident pages, and not its own or untouched ones.
  bool needs_zeros;
};

struct Begun {
  bool has_huge_pages;
  std::size_t bytes_below_peak;  // See host/density/speculation.hpp.
};
Begun begin(Granule& granule, const Layout& layout) noexcept;

// Before its granules move or go.
void let_go(Span granules) noexcept;

// Learns from a freed block. Returns the pool that its pages belong in, if any.
std::optional<Backing> end(Span pages, density::Source source) noexcept;

}  // namespace hf::auto_blocks

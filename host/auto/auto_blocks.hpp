// What the auto policy decides for a large block, from its first byte to its last.
#pragma once

#include <cstddef>
#include <optional>

#include "host/auto/sites.hpp"
#include "runtime/page_map.hpp"

namespace hf::auto_blocks {

struct Guess {
  sites::Key site = 0;
  density::Contents contents{};
  bool is_dense = false;  // It may have pooled pages, which are all resident.
  bool has_tail = false;  // Its last granule has to stay on normal pages: a huge one would reach too far past its end.
  bool is_hopeless = false;  // Its site has had only sparse blocks of late.
  bool shows_data = false;   // Its program writes more than zeros, so it needs no test on normal pages.
};

Guess guess(sites::Key site, std::size_t size, density::Contents contents, const density::Probe& memory) noexcept;
Guess guess_sparse(sites::Key site, std::size_t size, density::Contents contents) noexcept;

// For a block that realloc is about to resize, from what it holds. The helper lets go of it if its length changes.
Guess guess_again(const void* block, const Granule& granule, std::size_t new_size,
                  const density::Probe& memory) noexcept;

struct Begun {
  bool has_huge_pages;
  bool is_followed;  // The helper should look at it now.
};

// Once a block stands in the page map, with normal pages from `old_bytes` on.
enum class Origin { fresh, resized };
Begun begin(char* block, Granule& granule, const Guess& guess, std::size_t old_bytes, Origin origin) noexcept;

// Before its size changes or it goes.
void uncount(std::size_t size, bool overhangs, bool is_trusted) noexcept;

// Learns from a freed block. Returns the pool that its pages belong in, if any.
std::optional<Backing> end(const void* block, const Granule& granule, const density::Probe& memory) noexcept;

}  // namespace hf::auto_blocks

// Small host blocks, in jemalloc's arenas.
//
// The threads' caches hold one kind of page, the process's usual one. Blocks of the other kind come from arenas of
// their own and bypass the caches both ways, or a huge block would come back to a request for a normal one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "host/request.hpp"
#include "host/small/extents.hpp"
#include "host/small/jemalloc.hpp"
#include "runtime/counters.hpp"
#include "runtime/page_map.hpp"

namespace hf::heap {

using Kind = extents::Kind;

inline constexpr std::size_t min_alignment = 16;

// Fixed at start-up.
inline constinit bool is_direct = false;  // Neither bound nor counted.
inline constinit Kind usual_kind = Kind::normal;
inline constinit bool binds_threads = false;  // The usual kind needs our extent hooks, so not jemalloc's own arenas.

void start_counting() noexcept;

[[nodiscard]] bool bind_thread() noexcept;

// `flags` are those of mallocx.
void* allocate_other_kind(std::size_t size, int flags) noexcept;

inline void* counted(void* block, Kind kind) noexcept {
  if (counts_small_blocks && block != nullptr) {
    if (kind == Kind::huge) ++this_thread.counters.huge_allocations;
    count_heap_bytes();
  }
  return block;
}

using host::Fill;

inline void* allocate(Kind kind, std::size_t size, std::size_t alignment, Fill fill) noexcept {
  const int flags =
      (alignment > min_alignment ? MALLOCX_ALIGN(alignment) : 0) | (fill == Fill::zeros ? MALLOCX_ZERO : 0);
  if (kind != usual_kind) [[unlikely]] {
    return counted(allocate_other_kind(size == 0 ? 1 : size, flags), kind);
  }
  if (binds_threads && !this_thread.is_bound && !bind_thread()) return nullptr;
  return counted(flags == 0 ? hf_je_malloc(size) : hf_je_mallocx(size == 0 ? 1 : size, flags), kind);
}

constexpr Kind kind_of(Granule::Use use) noexcept {
  return use == Granule::Use::huge_extent ? Kind::huge : Kind::normal;
}

void release_with_care(void* block, Granule::Use use) noexcept;

inline void release(void* block, Granule::Use use) noexcept {
  if (use == Granule::Use::heap && is_direct) return hf_je_free(block);
  release_with_care(block, use);
}

// realloc, if the block is of this kind and no new one has to be chosen by hand. Otherwise null, with it untouched.
void* resize(void* block, Kind kind, std::size_t size, std::size_t alignment) noexcept;

// Gives the arenas' unused pages back to the kernel.
void purge() noexcept;

struct Usage {
  std::size_t held_bytes = 0;  // In use, or free and not yet given back.
  std::size_t used_bytes = 0;
};

Usage usage() noexcept;

}  // namespace hf::heap

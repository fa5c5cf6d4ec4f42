// Host blocks that share pages: small ones in jemalloc's arenas, and medium ones in ours.
//
// The threads' caches hold one kind of page, the process's usual one. Blocks of the other kind come from arenas of
// their own and bypass the caches both ways, or a huge block would come back to a request for a normal one. Pages that
// are proved huge or charged to a limit need jemalloc's extent hooks, so there it serves the medium sizes too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "host/common/request.hpp"
#include "host/small/extents.hpp"
#include "host/small/internals.h"
#include "host/small/jemalloc.hpp"
#include "runtime/counters.hpp"
#include "runtime/page_map.hpp"

namespace hf::heap {

using Kind = extents::Kind;
using host::Fill;

inline constexpr std::size_t min_alignment = 16;

// Fixed at start-up.
inline constinit Kind usual_kind = Kind::normal;
inline constinit bool binds_threads = false;  // The usual kind needs our extent hooks, so not jemalloc's own arenas.

void start_counting() noexcept;

// The second halves of malloc and free, for the usual kind.
void* allocate_past_cache(std::size_t size) noexcept;
void release_past_cache(void* block) noexcept;

void* allocate_medium(std::size_t size, std::size_t alignment, Fill fill) noexcept;
void* allocate_with_hooks(Kind kind, std::size_t size, std::size_t alignment, Fill fill) noexcept;

// On normal pages, unless threads are bound.
inline void* allocate_unbound(std::size_t size, std::size_t alignment, Fill fill) noexcept {
  // A size class is aligned to every power of two that divides it.
  const std::size_t rounded = alignment > min_alignment ? round_up(std::max<std::size_t>(size, 1), alignment) : size;
  if (rounded > min_page_bytes) return allocate_medium(size, alignment, fill);
  void* block = hf_je_take_cached(rounded);
  if (block == nullptr) [[unlikely]]
    block = allocate_past_cache(rounded);
  if (fill != Fill::zeros || block == nullptr) return block;
  // Hides the bound, for which the compiler would use a slow string instruction.
  asm("" : "+r"(size));
  return std::memset(block, 0, size);
}

inline void* allocate(Kind kind, std::size_t size, std::size_t alignment, Fill fill) noexcept {
  if (kind == Kind::normal && !binds_threads) return allocate_unbound(size, alignment, fill);
  return allocate_with_hooks(kind, size, alignment, fill);
}

constexpr Kind kind_of(Granule::Use use) noexcept {
  return use == Granule::Use::huge_extent ? Kind::huge : Kind::normal;
}

void release_other_kind(void* block) noexcept;

inline void release(void* block, Granule::Use use) noexcept {
  kind_of(use) == usual_kind ? hf_je_free(block) : release_other_kind(block);
}

// realloc, if the block is of this kind and no new one has to be chosen by hand. Otherwise null, with it untouched.
void* resize(void* block, Kind kind, std::size_t size, std::size_t alignment) noexcept;

// The same, for a block that jemalloc's free may be given, unless threads are bound.
void* resize_unbound(void* block, std::size_t size) noexcept;

std::size_t usable_size(void* block, Granule::Use use) noexcept;

// Gives all idle memory back to the kernel, the page pool's too.
void purge() noexcept;

struct Usage {
  std::size_t held_bytes = 0;  // In use, or free and not yet given back.
  std::size_t used_bytes = 0;
};

Usage usage() noexcept;

}  // namespace hf::heap

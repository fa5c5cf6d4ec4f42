// The host allocator: jemalloc for small blocks, mappings for large ones, and under `off` the next allocator.
#pragma once

#include <malloc.h>

#include <cstddef>

#include "host/request.hpp"
#include "host/small/heap.hpp"
#include "runtime/page_map.hpp"

namespace hf::host {

// Fixed at start-up.
inline constinit bool is_off = false;

// Under this policy, the process's, the answer to a smaller malloc is jemalloc's own, with nothing else to do.
inline constinit Policy direct_policy;
inline constinit std::size_t direct_bytes = 0;

// Reads the configuration and starts jemalloc. The fast path stays closed until open_fast_path.
void start() noexcept;
void open_fast_path() noexcept;
void restart_in_child() noexcept;

// What can serve this thread's unchained requests with nothing else to do, once there is such a function.
using Malloc = void* (*)(std::size_t);
Malloc direct_malloc_for_thread() noexcept;

Allocation allocate(const Request& request) noexcept;

// Frees a block that is not in jemalloc's arenas.
void release_outside_heap(void* block) noexcept;

inline void release(void* block) noexcept {
  const Granule::Use use = page_map::use_of(block);
  if (use == Granule::Use::block || use == Granule::Use::none) [[unlikely]] {
    return release_outside_heap(block);
  }
  heap::release(block, use);
}

std::size_t usable_size(void* block) noexcept;

// malloc_trim and mallinfo2.
int trim(std::size_t pad) noexcept;
struct mallinfo2 info() noexcept;

}  // namespace hf::host

// The host allocator: the heaps for small and medium blocks, mappings for large ones, and under `off` the next
// allocator.
#pragma once

#include <malloc.h>

#include <cstddef>

#include "host/common/request.hpp"
#include "host/malloc/heap.hpp"
#include "host/pages/settled.hpp"
#include "os/libc.hpp"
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

// For regions. Returns whether the fast path has to be opened anew.
bool count_small_blocks(bool is_wanted) noexcept;

// As mallinfo2 counts them.
std::size_t live_bytes() noexcept;

void restart_in_child() noexcept;

// A child may never call us again, and has no background thread until it does.
void trim_in_child() noexcept;

// What can serve this thread's unchained requests with nothing else to do, once there is such a function.
using Malloc = void* (*)(std::size_t);
Malloc direct_malloc_for_thread() noexcept;

Allocation allocate(const Request& request) noexcept;

// Whether realloc has nothing to do for a medium or large block, under the process's policy.
bool still_fits(const void* block, std::size_t size) noexcept;

// Whether a pointer is in one of our heaps or is a large block. It need not be live.
inline bool owns(const void* block) noexcept { return page_map::use_of(block) != Granule::Use::none; }

void release_outside_heap(void* block) noexcept;

inline void release(void* block) noexcept {
  const Granule::Use use = page_map::use_of(block);
  if (!page_map::is_heap(use)) [[unlikely]] {
    return release_outside_heap(block);
  }
  heap::release(block, use);
}

// realloc's copy into a new block. If that is untouched, the untouched pages of a sparse source stay so.
void carry_over(void* target, void* source, std::size_t size, bool is_untouched) noexcept;

// The last step of releasing a pinned block, once it is unregistered.
void give_back(const settled::FreedBlock& block) noexcept;

std::size_t usable_size(void* block) noexcept;

// Before the counters are read: a freed block may still be counted while it waits for reuse.
void settle_counts() noexcept;

// malloc_trim, mallopt and mallinfo2.
int trim(std::size_t pad) noexcept;
int set_option(int parameter, int value) noexcept;
struct mallinfo2 info() noexcept;

}  // namespace hf::host

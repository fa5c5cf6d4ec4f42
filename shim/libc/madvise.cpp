// A program may discard the pages of its own block. Locked ones would refuse, and a pinned block's registration would
// keep the old pages, so that later copies went to memory that the program no longer sees.

#include <hugefirst/types.h>
#include <sys/mman.h>

#include "host/settled.hpp"
#include "os/memory.hpp"
#include "shim/cuda.hpp"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" HUGEFIRST_API int madvise(void* address, std::size_t length, int advice) noexcept {
  using namespace hf;
  if ((advice == MADV_DONTNEED || advice == MADV_FREE) && settled::is_used.load(std::memory_order_relaxed) &&
      !page_map::is_small_heap(address) && settled::is_unasked(to_number(address), length)) {
    cuda::keep_pageable(to_number(address), length);
    settled::undo(to_number(address), length);
  }
  return os::libc_madvise(address, length, advice);
}

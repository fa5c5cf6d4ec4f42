// Pointers that are not live blocks of ours. One may be another allocator's, and goes there; the rest are mistakes.
#pragma once

#include <atomic>
#include <cstddef>

#include "os/warn.hpp"

namespace hf::foreign {

// As glibc does, since the program has gone wrong and going on could hand one block out twice.
[[noreturn, gnu::cold]] inline void refuse_pointer() noexcept {
  die("free() or realloc() was given a pointer that is not a live block: a double free, an invalid pointer, or a "
      "damaged heap");
}

struct Heap {
  void (*free)(void*);
  void* (*realloc)(void*, std::size_t);
  std::size_t (*usable_size)(void*);
};

// That of the libc which dlmopen has loaded last. Without one, such blocks can only be the next allocator's.
void note_heap_of_namespace(const Heap& heap) noexcept;

// For a pointer that is in no heap of ours, and is not a large block.
void release(void* block) noexcept;
void* resize(void* block, std::size_t size) noexcept;
std::size_t usable_size(void* block) noexcept;

}  // namespace hf::foreign

// Host calls that did not go straight to jemalloc.
#pragma once

#include <hugefirst/hook.h>

#include <cstddef>

#include "host/malloc/heap.hpp"

namespace hf::host_calls {

// Sets errno on failure.
void* allocate(std::size_t size, std::size_t alignment, heap::Fill fill, const void* caller) noexcept;
void* reallocate(void* block, std::size_t size, const void* caller) noexcept;  // Of a block that is not null.

// For the C interface, which reports a status.
int allocate(const hugefirst_request& request, void*& address) noexcept;

std::size_t usable_size(void* block) noexcept;

}  // namespace hf::host_calls

// The targets of shim/arch/.
extern "C" {
void* hugefirst_malloc_slow(std::size_t size) noexcept;
void hugefirst_free_slow(void* block) noexcept;
}

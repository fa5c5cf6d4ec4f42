// What the rest of shim/ needs from the CUDA side. A host-only build has no_cuda.cpp in its place.
#pragma once

#include <hugefirst/hugefirst.h>

#include "core/space.hpp"
#include "host/pages/settled.hpp"

namespace hf::cuda {

void start() noexcept;
void note_fork() noexcept;
void restart_in_child() noexcept;

// For the summary: what the driver or the program has made us go without.
std::optional<std::string_view> shortcoming() noexcept;

// What stands in for dlsym for one of the driver's names; null for any other name.
void* dlsym_for(const char* name) noexcept;

// The device and pinned halves of the C interface.
int allocate(const hugefirst_request& request, void*& address) noexcept;
int release(Space space, void* address) noexcept;
int describe(Space space, const void* address, hugefirst_block_info& info) noexcept;
int query_limits(int ordinal, hugefirst_limits& limits) noexcept;
int export_dmabuf(const void* address, std::size_t size, hugefirst_dmabuf& dmabuf) noexcept;

// The driver's half of settling. `context` is what current_context returned, perhaps on another thread.
void* current_context() noexcept;
bool is_pinned_block(std::uintptr_t start, std::size_t size) noexcept;
settled::PinResult pin(std::uintptr_t start, std::size_t size, void* context) noexcept;
void unpin(std::uintptr_t start, std::size_t size) noexcept;

}  // namespace hf::cuda

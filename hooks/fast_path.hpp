// The short way through the chain, for what a hook on every call makes common: the program's own small malloc, which
// every hook passes on to jemalloc's own arenas. It leaves out the steps whose result is known, and joins the long way
// at the first surprise.
#pragma once

#include <cstddef>
#include <cstdint>

#include "hooks/chain.hpp"
#include "host/malloc/allocator.hpp"

namespace hf::hook_fast_path {

void start() noexcept;

inline bool is_open() noexcept {
  return __builtin_expect(!this_thread.is_reentrant, 1) && !hook_thread.avoids_fast_path &&
         !registry::is_closed.load(std::memory_order_relaxed);
}

// The hook to begin with, or null if the request has to go the long way.
inline const Link* first_link_for(std::size_t size, const void* caller) noexcept {
  const Link* const link = registry::catch_all.load(std::memory_order_acquire);
  if (link == nullptr || size >= host::direct_bytes || !is_open() || chain::is_in_locked_code(caller)) [[unlikely]]
    return nullptr;
  return link;
}

[[gnu::noinline]] void* allocate(std::size_t size, const void* caller, const Link* first_link) noexcept;

// `cell` is what the block had in release_chains, with the direct bit.
void release(void* address, std::uint32_t cell) noexcept;

}  // namespace hf::hook_fast_path

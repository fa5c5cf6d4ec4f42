// Host blocks above a page, up to 1 MiB, and under auto the shorter of the larger ones too.
//
// They are cut to fit and joined when freed, as in glibc's heap: no size class rounds them, a block can grow where it
// stands, and reuse takes no system call.
#pragma once

#include <cstddef>
#include <span>

#include "host/common/request.hpp"
#include "host/medium/arena.hpp"
#include "host/pages/settled.hpp"

namespace hf::medium {

inline constexpr std::size_t max_bytes = 32 * MiB;

// Null without memory.
void* allocate(std::size_t size, std::size_t alignment, host::Fill fill) noexcept;
void release(void* block) noexcept;

// Where it stands, or by a copy. Null if it has to stay as it is.
void* resize(void* block, std::size_t size, std::size_t alignment) noexcept;

// A copy would have to read every page of such a block.
bool is_long_and_sparse(const void* block) noexcept;

// As in glibc, a block that cannot grow where it stands is copied only up to the size of a mapping that was freed.
inline constinit std::atomic<std::size_t> longest_copy_bytes = max_small_bytes;

// Whether a block that has to move had better become a mapping, whose pages can move.
bool grows_into_mapping(const void* block, std::size_t size) noexcept;

// For an address in one of the medium heap's granules.
bool is_block(const void* address) noexcept;

inline std::size_t usable_size(const void* block) noexcept { return Chunk::of(block).whole().end - to_number(block); }

// Whether realloc has nothing to do.
inline bool fits(const void* block, std::size_t size) noexcept {
  const Chunk& chunk = Chunk::of(block);
  const std::size_t usable = chunk.whole().end - to_number(block);
  return size <= usable && size >= usable - usable / 8 && chunk.tag == Chunk::tag_for(block);
}

// The last step of releasing a pinned block, once it is unregistered.
void give_back(const settled::FreedBlock& block) noexcept;

std::span<Arena> arenas() noexcept;

// Null until the thread has asked for a block.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Arena* own_arena = nullptr;

// With Lock::medium held.
void lock_arenas() noexcept;
void unlock_arenas() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::medium

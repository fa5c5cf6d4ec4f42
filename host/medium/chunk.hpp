// The medium heap is made of chunks, end to end: each is a cache line of header, and then a block or free space.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/span.hpp"
#include "runtime/linked_list.hpp"

namespace hf::medium {

inline constexpr std::size_t line_bytes = 64;

// The block's owner may read `tag`, `arena`, `size` and `is_on_trial`. All else needs the arena's lock.
struct alignas(line_bytes) Chunk {
  std::uint32_t tag;  // live_tag() for as long as the program has the block.
  std::uint8_t arena;
  bool is_free;
  bool is_last;  // Of its mapping.
  std::atomic<bool> is_on_trial;
  std::size_t size;           // With the header.
  std::size_t previous_size;  // 0 for the first of a mapping.
  Neighbours<Chunk> links;    // If it is free.
  Span clean;                 // If it is free: a part that is as the kernel gave it. The rest is dirty.

  static Chunk& at(std::uintptr_t address) noexcept { return *static_cast<Chunk*>(to_pointer(address)); }
  static Chunk& of(const void* block) noexcept { return at(to_number(block) - line_bytes); }

  Span whole() const noexcept { return Span::of(this, size); }
  Span block() const noexcept { return {whole().start + line_bytes, whole().end}; }
  Chunk& next() const noexcept { return at(whole().end); }
  Chunk& previous() const noexcept { return at(whole().start - previous_size); }

  // Unlike zeros, small numbers and aligned pointers.
  std::uint32_t live_tag() const noexcept { return static_cast<std::uint32_t>(to_number(this)) ^ 0x9e3779b9U; }

  // Too little to be worth a system call counts as none.
  std::size_t dirty_bytes() const noexcept { return size - clean.size() < 3 * page_bytes ? 0 : size - clean.size(); }
};
static_assert(sizeof(Chunk) == line_bytes);

}  // namespace hf::medium

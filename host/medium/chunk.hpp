// The medium heap is made of chunks, end to end: each is a cache line of header, and then a block or free space.
//
// But a block that glibc might have mapped alone has its pages to itself, since programs protect such a block, or hide
// it from a child, by whole pages. Its header is in a table beside the granule, and so the chunk is all block.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/span.hpp"
#include "runtime/linked_list.hpp"
#include "runtime/page_map.hpp"

namespace hf::medium {

inline constexpr std::size_t line_bytes = 64;

// Such chunks are whole pages, and at least this long. So at most one starts in each such part of a granule.
inline constexpr std::size_t min_apart_bytes = 128 * KiB;
inline constexpr std::size_t side_headers_in_granule = huge_page_bytes / min_apart_bytes;

// The block's owner may read `tag`, `arena`, `start` and `size`. All else needs the arena's lock.
struct alignas(line_bytes) Chunk {
  std::uint32_t tag;  // tag_for() the program's pointer, for as long as it has the block.
  std::uint8_t arena;
  bool is_free;
  bool is_last;  // Of its mapping.
  bool is_new;   // A block on pages that under glibc would be fresh, so its use says something of its source.
  std::atomic<std::uintptr_t> start;  // In a table, 0 while the header is not in use.
  std::size_t size;                   // With the header, unless that is in a table.
  std::size_t previous_size : 42;     // 0 for the first of a mapping.
  std::size_t surplus_pages : 22;     // As many as glibc would have given back by now, or will at the block's free.
  Neighbours<Chunk> links;            // If it is free.
  Span clean;                         // If it is free: a part that is as the kernel gave it. The rest is dirty.

  static Chunk& in_line_at(std::uintptr_t address) noexcept { return *static_cast<Chunk*>(to_pointer(address)); }

  static Chunk& in_table_for(std::uintptr_t address) noexcept {
    auto* const table = page_map::at(to_pointer(address)).side_headers.load(std::memory_order_relaxed);
    return reinterpret_cast<Chunk*>(table)[address % huge_page_bytes / min_apart_bytes];
  }

  // Null unless a chunk with a header in the table starts at this page.
  static Chunk* apart_at(std::uintptr_t page) noexcept {
    Chunk& header = in_table_for(page);
    return header.start.load(std::memory_order_relaxed) == page ? &header : nullptr;
  }

  static Chunk& at(std::uintptr_t address) noexcept {
    Chunk* const apart = address % page_bytes == 0 ? apart_at(address) : nullptr;
    return apart != nullptr ? *apart : in_line_at(address);
  }

  // The program's pointer to a block that is apart lies anywhere in its first page.
  static Chunk& of(const void* block) noexcept {
    Chunk* const apart = apart_at(round_down(to_number(block), page_bytes));
    return apart != nullptr ? *apart : in_line_at(to_number(block) - line_bytes);
  }

  // Unlike zeros, small numbers and aligned pointers.
  static std::uint32_t tag_for(const void* block) noexcept {
    return static_cast<std::uint32_t>(to_number(block)) ^ 0x9e3779b9U;
  }

  Span whole() const noexcept { return Span::of(to_pointer(start.load(std::memory_order_relaxed)), size); }
  bool is_apart() const noexcept { return whole().start != to_number(this); }
  Span block() const noexcept { return {whole().start + (is_apart() ? 0 : line_bytes), whole().end}; }
  Chunk& next() const noexcept { return at(whole().end); }
  Chunk& previous() const noexcept { return at(whole().start - previous_size); }

  std::size_t surplus_bytes() const noexcept { return surplus_pages * min_page_bytes; }
  void set_surplus(std::size_t bytes) noexcept {
    constexpr std::size_t most = (std::size_t{1} << 22U) - 1;
    surplus_pages = std::min((bytes + min_page_bytes / 2) / min_page_bytes, most) & most;
  }

  void set_previous_size(std::size_t bytes) noexcept { previous_size = bytes & ((std::size_t{1} << 42U) - 1); }

  // Too little to be worth a system call counts as none.
  std::size_t dirty_bytes() const noexcept { return size - clean.size() < 3 * page_bytes ? 0 : size - clean.size(); }
};

static_assert(sizeof(Chunk) == line_bytes);

}  // namespace hf::medium

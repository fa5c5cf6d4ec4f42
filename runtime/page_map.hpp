// What stands in each 2 MiB granule of the address space. Looking one up takes two loads and no lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/span.hpp"
#include "os/memory.hpp"

namespace hf {

// Mixed is that of the auto policy: mapped as normal pages, and advised huge wherever it is dense.
// A gigantic block has its whole gibibytes on hugetlb pages of that size, and the rest on transparent ones.
enum class Backing : std::uint8_t { normal, thp, hugetlb, mixed, gigantic };

constexpr bool is_hugetlb(Backing backing) noexcept {
  return backing == Backing::hugetlb || backing == Backing::gigantic;
}

struct Granule {
  enum class Use : std::uint8_t {
    none,
    heap,           // jemalloc's automatic arenas, and its metadata.
    normal_extent,  // Arenas with our extent hooks.
    huge_extent,
    medium,
    block,  // The start of a large block.
  };

  // Whether a block is locked or pinned without the program's knowing. See host/pages/settled.hpp.
  enum class Settling : std::uint8_t { none, unasked, to_be_undone };

  // Of any granule, whoever owns it. See host/density/charges.hpp.
  struct Density {
    std::atomic<std::uint8_t> flags;
    std::atomic<std::uint8_t> charged, reused, canaries;  // A bit for each point.
    std::atomic<std::uint16_t> salt, source, freed_pages;
    std::atomic<std::uint32_t> changed_at, probed_at;
  };

  std::atomic<Use> use;
  std::atomic<Backing> backing;
  bool is_proved;                   // block: the kernel has confirmed every huge page.
  std::uint8_t flags;               // block: HUGEFIRST_BLOCK_*
  std::uint16_t policy;             // block
  std::uint16_t committed_pages;    // huge_extent
  std::uint16_t source;             // A mixed block: its call site. See host/density/predictor.hpp.
  std::uint32_t overhang_bytes;     // A mixed block: by which its last huge page may reach past its end.
  bool holds_blocks;                // heap: it is not metadata.
  bool has_grown;                   // block: realloc made it.
  std::atomic<Settling> settling;   // block
  std::atomic<std::uint8_t> marks;  // See runtime/marks.hpp.
  Density density;
  std::atomic<std::uint16_t> offset;           // block: of the program's pointer. See host/large/colouring.hpp.
  std::uint32_t owner;                         // block: see host/common/nodes.hpp.
  std::atomic<std::size_t> size;               // block: with the offset, in whole pages. The mapping is whole granules.
  std::atomic<std::uint32_t*> release_chains;  // See hooks/release_chains.hpp.
  std::atomic<std::atomic<std::uint64_t>*> sample_marks;  // See trace/sampler.hpp.
  std::atomic<std::atomic<std::uint8_t>*> changed_pages;  // Of a heap: see host/pages/page_changes.hpp.
  std::atomic<std::byte*> side_headers;                   // medium: see host/medium/chunk.hpp.
  std::array<std::atomic<std::uint32_t>, 2> long_blocks;  // medium: see host/pages/long_blocks.hpp.

  // For an address in this granule: whether a live large block was handed out as that pointer.
  bool has_block_at(const void* address) const noexcept {
    return use.load(std::memory_order_acquire) == Use::block && to_number(address) % huge_page_bytes == offset;
  }
  std::size_t usable_bytes() const noexcept { return size - offset; }
};

namespace page_map {

inline constexpr std::size_t address_limit = std::size_t{1} << arch::address_bits;
inline constexpr std::size_t leaf_granules = 8192;
inline constexpr std::size_t leaf_span_bytes = leaf_granules * huge_page_bytes;

inline constinit std::array<std::atomic<Granule*>, address_limit / leaf_span_bytes> leaves{};

// Null where nothing has ever been recorded nearby.
inline Granule* find(const void* address) noexcept {
  const std::uintptr_t number = to_number(address);
  if (number >= address_limit) return nullptr;
  Granule* const leaf = leaves[number / leaf_span_bytes].load(std::memory_order_acquire);
  return leaf == nullptr ? nullptr : leaf + number / huge_page_bytes % leaf_granules;
}

// For an address that is known to have an entry.
inline Granule& at(const void* address) noexcept {
  return leaves[to_number(address) / leaf_span_bytes].load(
      std::memory_order_acquire)[to_number(address) / huge_page_bytes % leaf_granules];
}

inline Granule::Use use_of(const void* address) noexcept {
  const Granule* const granule = find(address);
  return granule == nullptr ? Granule::Use::none : granule->use.load(std::memory_order_acquire);
}

// Whether blocks share it.
constexpr bool is_heap(Granule::Use use) noexcept { return use != Granule::Use::none && use != Granule::Use::block; }
inline bool is_heap(const void* address) noexcept { return is_heap(use_of(address)); }

// Null unless a live large block was handed out as this pointer.
inline Granule* find_block(const void* address) noexcept {
  Granule* const granule = find(address);
  return granule != nullptr && granule->has_block_at(address) ? granule : nullptr;
}

// The granules of the large block that has this address; empty if there is none. It has to search.
Span block_around(std::uintptr_t address) noexcept;
inline constinit std::atomic<std::size_t> longest_block_bytes = 0;

// Null when there is no memory for the table.
Granule* find_or_add(const void* address) noexcept;

// Maps the table for one more call of that ahead of time.
[[nodiscard]] bool keep_spare_leaf() noexcept;

[[nodiscard]] bool mark(void* start, std::size_t length, Granule::Use use, Backing backing) noexcept;

// Maps zeroed memory into an empty slot, unless another thread is first. Returns what the slot then holds.
template <class Cell>
Cell* fill_slot(std::atomic<Cell*>& slot, std::size_t cells) noexcept {
  auto* const fresh = static_cast<Cell*>(os::map_table(cells * sizeof(Cell)));
  Cell* present = nullptr;
  if (fresh == nullptr || slot.compare_exchange_strong(present, fresh)) return fresh;
  os::unmap(fresh, cells * sizeof(Cell));
  return present;
}

// Visits each granule that a span touches and that has an entry, with the part of the span that lies in it.
template <class Visit>
void for_each_in(Span span, Visit visit) noexcept {
  for (std::uintptr_t start = span.start; start < std::min(span.end, address_limit);) {
    Granule* const granule = find(to_pointer(start));
    const std::uintptr_t end = round_up(start + 1, granule != nullptr ? huge_page_bytes : leaf_span_bytes);
    if (granule != nullptr) visit(Span{start, std::min(end, span.end)}, *granule);
    start = end;
  }
}

template <class Visit>
void for_each(Visit visit) noexcept {
  for (std::size_t top = 0; top < leaves.size(); ++top) {
    Granule* const leaf = leaves[top].load(std::memory_order_acquire);
    for (std::size_t i = 0; leaf != nullptr && i < leaf_granules; ++i) {
      visit(to_pointer(top * leaf_span_bytes + i * huge_page_bytes), leaf[i]);
    }
  }
}

}  // namespace page_map
}  // namespace hf

// The way back for each block that users' hooks have to see released.
//
// Host blocks are found in a shadow with one word for each 16 bytes, so threads share neither a lock nor, mostly, a
// cache line. Device and pinned blocks are few, and are in a map.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/space.hpp"
#include "hooks/links.hpp"
#include "runtime/fast_path_limit.hpp"
#include "runtime/page_map.hpp"

namespace hf {

struct ReleaseChain {
  const Link* link = nullptr;  // Null for a block that goes straight to the built-in hook.
  std::size_t size = 0;
  bool is_foreign = false;  // The address is not one that the built-in hook gave.
};

namespace release_chains {

inline constexpr std::size_t cell_span_bytes = 16;

// A cell holds a link's number, two bits and the size. A size too large for it follows in the next two cells.
inline constexpr std::uint32_t foreign_bit = links::capacity;
inline constexpr std::uint32_t direct_bit = 2 * foreign_bit;  // See hooks/fast_path.cpp.
inline constexpr std::uint32_t size_unit = 2 * direct_bit;
inline constexpr std::uint32_t long_size = UINT32_MAX / size_unit;

constexpr bool has_long_size(std::uint32_t cell) noexcept { return cell >= long_size * size_unit; }
constexpr bool is_direct(std::uint32_t cell) noexcept { return (cell & direct_bit) != 0; }

// Cells never move or go, so a thread can remember where those of its last granule are.
struct Recent {
  std::uintptr_t granule_number = UINTPTR_MAX;
  std::uint32_t* cells = nullptr;
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Recent recent;

inline std::uint32_t* find_cell(const void* address) noexcept {
  if (to_number(address) / huge_page_bytes != recent.granule_number) [[unlikely]] {
    const Granule* const granule = page_map::find(address);
    std::uint32_t* const cells = granule == nullptr ? nullptr : granule->release_chains.load(std::memory_order_acquire);
    if (cells == nullptr) return nullptr;
    recent = {to_number(address) / huge_page_bytes, cells};
  }
  return recent.cells + to_number(address) % huge_page_bytes / cell_span_bytes;
}

inline ReleaseChain decode(std::uint32_t cell) noexcept {
  return {&links::table[cell % links::capacity], cell / size_unit, (cell & foreign_bit) != 0};
}

std::uint32_t* add_cell(const void* address) noexcept;
bool put_long_size(const void* address, std::size_t size) noexcept;
std::size_t get_long_size(const void* address) noexcept;

// The address must be aligned to cell_span_bytes. False without memory.
[[nodiscard, gnu::always_inline]] inline bool put_host(const void* address,
                                                       const ReleaseChain& release_chain) noexcept {
  std::uint32_t* cell = find_cell(address);
  if (cell == nullptr && (cell = add_cell(address)) == nullptr) return false;
  if (release_chain.size >= long_size && !put_long_size(address, release_chain.size)) return false;
  const auto size = static_cast<std::uint32_t>(release_chain.size < long_size ? release_chain.size : long_size);
  *cell = links::number_of(release_chain.link) | (release_chain.is_foreign ? foreign_bit : 0) | size * size_unit;
  fast_path::inspect_on_free(address);
  return true;
}

enum class Then { keep, remove };

[[gnu::always_inline]] inline ReleaseChain get_host(const void* address, Then then) noexcept {
  std::uint32_t* const cell = find_cell(address);
  if (cell == nullptr || *cell == 0) return {};
  ReleaseChain release_chain = decode(*cell);
  if (has_long_size(*cell)) [[unlikely]] {
    release_chain.size = get_long_size(address);
    if (then == Then::remove) put_long_size(address, 0);
  }
  if (then == Then::remove) *cell = 0;
  return release_chain;
}

// For the device and pinned spaces. `context` is the ID of the CUDA context that the block goes with, or 0.
[[nodiscard]] bool put(Space space, const void* address, const ReleaseChain& release_chain,
                       std::uint64_t context) noexcept;
ReleaseChain get(Space space, const void* address, Then then, std::uint64_t* context = nullptr) noexcept;
void forget_context(std::uint64_t context) noexcept;

}  // namespace release_chains
}  // namespace hf

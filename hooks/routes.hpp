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
#include "runtime/block_table.hpp"
#include "runtime/gate.hpp"

namespace hf {

struct Route {
  const Link* link = nullptr;  // Null for a block that goes straight to the built-in hook.
  std::size_t size = 0;
  bool is_foreign = false;  // The address is not one that the built-in hook gave.
};

namespace routes {

inline constexpr std::size_t cell_span_bytes = 16;

// A cell holds a link's number, two bits and the size. A size too large for it follows in the next two cells.
inline constexpr std::uint32_t foreign_bit = links::capacity;
inline constexpr std::uint32_t plain_bit = 2 * foreign_bit;  // See hooks/lane.cpp.
inline constexpr std::uint32_t size_unit = 2 * plain_bit;
inline constexpr std::uint32_t long_size = UINT32_MAX / size_unit;

constexpr bool has_long_size(std::uint32_t cell) noexcept { return cell >= long_size * size_unit; }
constexpr bool is_plain(std::uint32_t cell) noexcept { return (cell & plain_bit) != 0; }

// Cells never move or go, so a thread can remember where those of its last granule are.
struct Recent {
  std::uintptr_t granule_number = UINTPTR_MAX;
  std::uint32_t* cells = nullptr;
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Recent recent;

inline std::uint32_t* find_cell(const void* address) noexcept {
  if (to_number(address) / huge_page_bytes != recent.granule_number) [[unlikely]] {
    const Granule* const granule = block_table::find(address);
    std::uint32_t* const cells = granule == nullptr ? nullptr : granule->routes.load(std::memory_order_acquire);
    if (cells == nullptr) return nullptr;
    recent = {to_number(address) / huge_page_bytes, cells};
  }
  return recent.cells + to_number(address) % huge_page_bytes / cell_span_bytes;
}

inline Route decode(std::uint32_t cell) noexcept {
  return {&links::table[cell % links::capacity], cell / size_unit, (cell & foreign_bit) != 0};
}

std::uint32_t* add_cell(const void* address) noexcept;
bool put_long_size(const void* address, std::size_t size) noexcept;
std::size_t get_long_size(const void* address) noexcept;

// The address must be aligned to cell_span_bytes. False without memory.
[[nodiscard, gnu::always_inline]] inline bool put_host(const void* address, const Route& route) noexcept {
  std::uint32_t* cell = find_cell(address);
  if (cell == nullptr && (cell = add_cell(address)) == nullptr) return false;
  if (route.size >= long_size && !put_long_size(address, route.size)) return false;
  const auto size = static_cast<std::uint32_t>(route.size < long_size ? route.size : long_size);
  *cell = links::number_of(route.link) | (route.is_foreign ? foreign_bit : 0) | size * size_unit;
  gate::inspect_on_free(address);
  return true;
}

enum class Then { keep, remove };

[[gnu::always_inline]] inline Route get_host(const void* address, Then then) noexcept {
  std::uint32_t* const cell = find_cell(address);
  if (cell == nullptr || *cell == 0) return {};
  Route route = decode(*cell);
  if (has_long_size(*cell)) [[unlikely]] {
    route.size = get_long_size(address);
    if (then == Then::remove) put_long_size(address, 0);
  }
  if (then == Then::remove) *cell = 0;
  return route;
}

// For the device and pinned spaces. `context` is the ID of the CUDA context that the block goes with, or 0.
[[nodiscard]] bool put(Space space, const void* address, const Route& route, std::uint64_t context) noexcept;
Route get(Space space, const void* address, Then then, std::uint64_t* context = nullptr) noexcept;
void forget_context(std::uint64_t context) noexcept;

}  // namespace routes
}  // namespace hf

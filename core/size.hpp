// Byte counts: page sizes, rounding, and sizes as people type them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace hf {

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;
inline constexpr std::size_t unlimited = SIZE_MAX;

// The unit of the heaps' size classes, and of whatever has to be no more than a page.
inline constexpr std::size_t min_page_bytes = 4 * KiB;

// The kernel's. Where it varies, os::read_page_size sets it at start-up.
#ifdef __aarch64__
inline constexpr std::size_t max_page_bytes = 64 * KiB;
inline constinit std::size_t page_bytes = max_page_bytes;
#else
inline constexpr std::size_t max_page_bytes = min_page_bytes, page_bytes = min_page_bytes;
#endif

// A granule: the huge page that we count in, which every size of page has in some form.
inline constexpr std::size_t huge_page_bytes = 2 * MiB;

// What one entry above the last page table maps: 2, 32 or 512 MiB.
inline std::size_t page_table_span_bytes() noexcept { return page_bytes / 8 * page_bytes; }

// No address space is this large, so sizes up to it can be rounded and added without overflow.
inline constexpr std::size_t max_block_bytes = std::size_t{1} << 56U;

// Without the popcnt instruction, std::has_single_bit is a library call.
constexpr bool is_power_of_two(std::size_t value) noexcept { return value != 0 && (value & (value - 1)) == 0; }

constexpr std::size_t round_down(std::size_t value, std::size_t power_of_two) noexcept {
  return value & ~(power_of_two - 1);
}

constexpr std::size_t round_up(std::size_t value, std::size_t power_of_two) noexcept {
  return round_down(value + power_of_two - 1, power_of_two);
}

constexpr std::size_t saturating_minus(std::size_t value, std::size_t less) noexcept {
  return value > less ? value - less : 0;
}

inline std::uintptr_t to_number(const void* address) noexcept { return reinterpret_cast<std::uintptr_t>(address); }
inline void* to_pointer(std::uintptr_t address) noexcept { return reinterpret_cast<void*>(address); }

inline bool is_aligned(const void* address, std::size_t power_of_two) noexcept {
  return (to_number(address) & (power_of_two - 1)) == 0;
}

// "64M", "64MiB", "64 mb", "1.5G", "4096", "0x1000". Units are powers of 1024.
std::optional<std::size_t> parse_size(std::string_view text) noexcept;

// A size, or a share of a whole that is known only later.
struct Amount {
  enum class Unit { bytes, millionths };

  std::size_t value = unlimited;
  Unit unit = Unit::bytes;

  constexpr bool is_set() const noexcept { return value != unlimited; }
  constexpr std::size_t of(std::size_t whole_bytes) const noexcept {
    return unit == Unit::bytes ? value : static_cast<std::size_t>(__uint128_t{whole_bytes} * value / 1'000'000);
  }
};

// "unlimited", as ulimit, systemd and cgroups spell it.
bool means_unlimited(std::string_view text) noexcept;

// A size, or a percentage up to "100%".
std::optional<Amount> parse_amount(std::string_view text) noexcept;

}  // namespace hf

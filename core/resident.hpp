// The kernel's resident peak, and how much of it was on huge pages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/text.hpp"

namespace hf {

struct ResidentPeak {
  std::uint64_t bytes = 0;  // 0 if it is not known.
  std::optional<std::uint64_t> huge_bytes{};
};

// Rounded down, so that 100% means all of it.
inline std::uint64_t percent(std::uint64_t part, std::uint64_t whole) noexcept {
  return static_cast<std::uint64_t>(__uint128_t{part} * 100 / whole);
}

// "216 MiB, 57% of it on huge pages"
inline void write_peak(const ResidentPeak& peak, Writer& out) noexcept {
  out(Bytes{peak.bytes});
  if (peak.huge_bytes && peak.bytes != 0) out(", ", percent(*peak.huge_bytes, peak.bytes), "% of it on huge pages");
}

// The kernel remembers the peak, but not what it was made of. So the latest of the highest measurements stands for it.
struct HighestSample {
  std::uint64_t resident_bytes = 0, huge_bytes = 0;

  bool is_reached_by(std::uint64_t resident) const noexcept { return resident >= resident_bytes - resident_bytes / 32; }

  void take(std::uint64_t resident, std::uint64_t huge) noexcept {
    if (resident == 0 || !is_reached_by(resident)) return;
    resident_bytes = std::max(resident_bytes, resident);
    huge_bytes = scaled(huge, resident, resident_bytes);
  }

  // One of under two thirds of the peak says nothing about it.
  ResidentPeak at(std::uint64_t peak_bytes) const noexcept {
    peak_bytes = std::max(peak_bytes, resident_bytes);
    if (resident_bytes == 0 || resident_bytes < peak_bytes / 3 * 2) return {peak_bytes};
    return {peak_bytes, scaled(huge_bytes, resident_bytes, peak_bytes)};
  }

 private:
  static std::uint64_t scaled(std::uint64_t part, std::uint64_t whole, std::uint64_t new_whole) noexcept {
    return static_cast<std::uint64_t>(__uint128_t{std::min(part, whole)} * new_whole / whole);
  }
};

}  // namespace hf

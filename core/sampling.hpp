// Sampling by bytes. The gaps between samples are exponential, so every byte is as likely to be hit as any other.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace hf::sampling {

// SplitMix64.
constexpr std::uint64_t next_random(std::uint64_t& state) noexcept {
  std::uint64_t value = state += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30U) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27U) * 0x94d049bb133111eb;
  return value ^ value >> 31U;
}

// -mean * ln(random / 2^64). In integers, since a program may have made floating-point flags trap.
constexpr std::uint64_t gap_bytes(std::uint64_t mean_bytes, std::uint64_t random) noexcept {
  constexpr unsigned fraction_bits = 16;
  constexpr std::uint64_t ln2 = 0xb17217f8;  // Times 2^32.
  const auto zeros = static_cast<unsigned>(std::countl_zero(random | 1U));
  std::uint64_t mantissa = (random | 1U) << zeros >> 32U, fraction = 0;
  // Squaring doubles a logarithm, which brings its next bit before the point.
  for (unsigned i = 0; i < fraction_bits; ++i) {
    mantissa = mantissa * mantissa >> 31U;
    const std::uint64_t bit = mantissa >> 32U;
    fraction = 2 * fraction + bit;
    mantissa >>= bit;
  }
  const std::uint64_t minus_log2 = ((zeros + std::uint64_t{1}) << fraction_bits) - fraction;
  return static_cast<std::uint64_t>(__uint128_t{mean_bytes} * minus_log2 * ln2 >> (32 + fraction_bits));
}

// How many blocks of this size one sample stands for.
inline double weight(std::uint64_t size, std::uint64_t mean_bytes) noexcept {
  return size == 0 || mean_bytes == 0 ? 1
                                      : -1 / std::expm1(-static_cast<double>(size) / static_cast<double>(mean_bytes));
}

// The size times its weight, in integers. With y half of size / mean, it is mean * (y + y coth y).
constexpr std::uint64_t weighted_bytes(std::uint64_t size, std::uint64_t mean_bytes) noexcept {
  constexpr unsigned fraction_bits = 24;
  if (size / 16 >= mean_bytes) return size;
  const auto y = static_cast<std::uint64_t>((__uint128_t{size} << (fraction_bits - 1)) / mean_bytes);
  // Lambert's continued fraction.
  std::uint64_t sum = std::uint64_t{25} << fraction_bits;
  for (std::uint64_t term = 12; term-- > 0;) sum = ((2 * term + 1) << fraction_bits) + y * y / sum;
  return size / 2 + static_cast<std::uint64_t>(__uint128_t{mean_bytes} * sum >> fraction_bits);
}

}  // namespace hf::sampling

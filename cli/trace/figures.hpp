// What is counted for each call site. Samples stand for fractions of blocks, so these are not integers.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "cli/trace/growth.hpp"

namespace hf::cli {

enum class Figure : std::uint8_t {
  allocations,
  allocated_bytes,
  peak_bytes,
  peak_blocks,
  leaked_bytes,
  leaked_blocks,
  short_lived,
  huge_allocations,
  fallbacks,
  failures,
  cache_hits,
  grown_bytes,  // Held at the end of the period, less what was held at its start.
  // Behind the advice.
  avoidable_misses,
  normal_page_bytes,
  recopied_bytes,
  // Of estimates from samples. They have no keys.
  allocations_variance,
  peak_variance,
  leaked_variance,
  short_lived_variance,
};

struct FigureKey {
  Figure figure;
  std::string_view name, label;

  constexpr bool is_bytes() const { return name.ends_with("_bytes"); }
};

inline constexpr std::array figure_keys = {
    FigureKey{Figure::allocations, "allocations", "allocations"},
    FigureKey{Figure::allocated_bytes, "allocated_bytes", "allocated"},
    FigureKey{Figure::peak_bytes, "peak_bytes", "peak"},
    FigureKey{Figure::peak_blocks, "peak_blocks", "blocks at the peak"},
    FigureKey{Figure::leaked_bytes, "leaked_bytes", "never freed"},
    FigureKey{Figure::leaked_blocks, "leaked_blocks", "blocks never freed"},
    FigureKey{Figure::short_lived, "short_lived", "short-lived"},
    FigureKey{Figure::huge_allocations, "huge_allocations", "got huge pages"},
    FigureKey{Figure::fallbacks, "fallbacks", "fall-backs"},
    FigureKey{Figure::failures, "failures", "failures"},
    FigureKey{Figure::cache_hits, "cache_hits", "cache hits"},
    FigureKey{Figure::grown_bytes, "grown_bytes", "grown"},
    FigureKey{Figure::avoidable_misses, "avoidable_misses", "avoidable cache misses"},
    FigureKey{Figure::normal_page_bytes, "normal_page_bytes", "large, on normal pages"},
    FigureKey{Figure::recopied_bytes, "recopied_bytes", "copied often, pageable"},
};

constexpr const FigureKey& key_of(Figure figure) { return figure_keys[static_cast<std::size_t>(figure)]; }

struct Figures {
  std::array<double, static_cast<std::size_t>(Figure::short_lived_variance) + 1> values{};
  Means means{};

  double& operator[](Figure figure) { return values[static_cast<std::size_t>(figure)]; }
  double operator[](Figure figure) const { return values[static_cast<std::size_t>(figure)]; }

  // The standard error that sampling leaves in a figure.
  double error_of(Figure figure) const {
    const double variance = figure == Figure::allocations    ? (*this)[Figure::allocations_variance]
                            : figure == Figure::peak_bytes   ? (*this)[Figure::peak_variance]
                            : figure == Figure::leaked_bytes ? (*this)[Figure::leaked_variance]
                            : figure == Figure::short_lived  ? (*this)[Figure::short_lived_variance]
                                                             : 0;
    return (*this)[figure] > 0 ? std::sqrt(std::max(variance, 0.0)) : 0;
  }

  Figures& operator+=(const Figures& other) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += other.values[i];
    for (std::size_t i = 0; i < means.size(); ++i) means[i] += other.means[i];
    return *this;
  }
};

inline std::uint64_t whole(double figure) {
  return static_cast<std::uint64_t>(std::clamp(std::round(figure), 0.0, 0x1p62));
}
inline double seconds(std::uint64_t microseconds) { return static_cast<double>(microseconds) / 1e6; }

}  // namespace hf::cli

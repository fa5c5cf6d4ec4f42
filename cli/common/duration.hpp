#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>

#include "core/text.hpp"

namespace hf::cli {

// "90", "90s", "500ms", "1.5 min", "1h30m", "2d", "1:30" or "1:30:00", up to a year. A bare number is seconds.
inline std::optional<std::chrono::milliseconds> parse_duration(std::string_view text, double least_seconds = 0.001) {
  double seconds = 0;
  for (text = trim(text); !text.empty();) {
    double number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
    if (error != std::errc() || !(number >= 0)) return std::nullopt;
    text = after(text, static_cast<std::size_t>(end - text.begin()));
    const std::string_view typed = first(text, text.find_first_of("0123456789."));
    text = after(text, typed.size());
    if (typed == ":" && !text.empty()) {
      seconds = (seconds + number) * 60;
      continue;
    }
    const double unit = typed.empty() || is_any_of(typed, {"s", "sec", "secs", "second", "seconds"}) ? 1
                        : is_any_of(typed, {"ms"})                                                   ? 0.001
                        : is_any_of(typed, {"m", "min", "mins", "minute", "minutes"})                ? 60
                        : is_any_of(typed, {"h", "hr", "hour", "hours"})                             ? 3600
                        : is_any_of(typed, {"d", "day", "days"})                                     ? 86400
                        : is_any_of(typed, {"w", "week", "weeks"})                                   ? 7 * 86400
                                                                                                     : 0;
    if (unit == 0 || (typed.empty() && !text.empty())) return std::nullopt;
    seconds += number * unit;
  }
  if (seconds < least_seconds || seconds > 365 * 86400) return std::nullopt;
  return std::chrono::milliseconds(static_cast<long>(seconds * 1000 + 0.5));  // NOLINT(bugprone-incorrect-roundings)
}

}  // namespace hf::cli

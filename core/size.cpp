#include "core/size.hpp"

#include "core/text.hpp"

namespace hf {
namespace {

// A decimal such as "1.5" times `scale`, rounded down. strtod would follow the program's locale.
std::optional<std::size_t> scaled_decimal(std::string_view text, std::size_t scale) noexcept {
  const std::string_view whole_digits = take_until(text, ".");
  if (text.find('.') != std::string_view::npos || (whole_digits.empty() && text.empty())) return std::nullopt;
  const auto whole = whole_digits.empty() ? 0 : parse_number(whole_digits);
  if (!whole) return std::nullopt;
  __uint128_t fraction = 0;
  for (auto digit = text.rbegin(); digit != text.rend(); ++digit) {
    fraction = (fraction + __uint128_t{scale} * static_cast<unsigned>(*digit - '0')) / 10;
  }
  const __uint128_t total = __uint128_t{*whole} * scale + fraction;
  if (total >= unlimited) return std::nullopt;
  return static_cast<std::size_t>(total);
}

std::optional<std::size_t> unit_scale(std::string_view unit) noexcept {
  if (unit.find_first_of("-_") != std::string_view::npos) return std::nullopt;
  if (unit.empty() || same_name(unit, "b") || same_name(unit, "bytes")) return 1;
  std::size_t scale = 1;
  for (const std::string_view letter : {"k", "m", "g", "t", "p"}) {
    scale *= 1024;
    const auto rest = after_name(unit, letter);
    if (rest && (rest->empty() || same_name(*rest, "b") || same_name(*rest, "i") || same_name(*rest, "ib"))) {
      return scale;
    }
  }
  return std::nullopt;
}

std::string_view leading_decimal(std::string_view text) noexcept {
  return first(text, text.find_first_not_of("0123456789."));
}

}  // namespace

std::optional<std::size_t> parse_size(std::string_view text) noexcept {
  text = trim(text);
  if (const auto plain = parse_number(text)) return plain;
  const std::string_view number = leading_decimal(text);
  const auto scale = unit_scale(trim(after(text, number.size())));
  // "1.5" with no unit is a slip, not one and a half bytes.
  if (!scale || (*scale == 1 && number.find('.') != std::string_view::npos)) return std::nullopt;
  return scaled_decimal(number, *scale);
}

bool means_unlimited(std::string_view text) noexcept {
  return !text.starts_with('-') && is_any_of(text, {"unlimited", "infinity", "infinite", "inf", "max"});
}

std::optional<Amount> parse_amount(std::string_view text) noexcept {
  text = trim(text);
  const std::string_view number = leading_decimal(text);
  if (trim(after(text, number.size())) == "%") {
    const auto millionths = scaled_decimal(number, 10'000);
    if (!millionths || *millionths > 1'000'000) return std::nullopt;
    return Amount{*millionths, Amount::Unit::millionths};
  }
  const auto bytes = parse_size(text);
  if (!bytes) return std::nullopt;
  return Amount{*bytes};
}

}  // namespace hf

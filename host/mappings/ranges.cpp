#include "host/mappings/ranges.hpp"

#include <algorithm>

namespace hf::mappings {

std::optional<Range> Ranges::next(std::uintptr_t address) noexcept {
  const Range* const range = all_.next(address);
  return range != nullptr ? std::optional(*range) : std::nullopt;
}

std::optional<Range> Ranges::holding(Span span) noexcept {
  const std::optional<Range> range = next(span.start);
  return range && range->span.start <= span.start && span.end <= range->span.end ? range : std::nullopt;
}

void Ranges::put(Range range) noexcept {
  if (range.span.empty()) return;
  erase(range.span);
  const auto join = [&](const Range& other) {
    if (other.state != range.state || other.protection != range.protection) return;
    erase(other.span);
    range.span = {std::min(range.span.start, other.span.start), std::max(range.span.end, other.span.end)};
    range.is_divided = range.is_divided || other.is_divided;
    range.lent_at = std::max(range.lent_at, other.lent_at);
  };
  if (const auto before = next(range.span.start - 1); before && before->span.end == range.span.start) join(*before);
  if (const auto after = next(range.span.end); after && after->span.start == range.span.end) join(*after);
  add(range);
}

void Ranges::erase(Span span) noexcept {
  all_.cut(
      span, [&](const Range& old) { tally(old, ~std::size_t{0}); },
      [&](const Range& old, Span rest) {
        add({rest, old.protection, old.state, old.is_divided, old.lent_at});
      });
}

void Ranges::add(const Range& range) noexcept {
  if (all_.add(range)) tally(range, 1);
}

void Ranges::tally(const Range& range, std::size_t sign) noexcept {
  const std::size_t change = sign * range.span.size();
  count_ += sign;
  bytes_[static_cast<std::size_t>(range.state)] += change;
  if (range.is_writable()) writable_bytes_ += change;
  if (range.is_writable() && range.state == State::plain) plain_writable_bytes_ += change;
}

}  // namespace hf::mappings

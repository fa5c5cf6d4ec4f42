#include "host/mappings/ranges.hpp"

#include <algorithm>

namespace hf::mappings {

std::optional<Range> Ranges::next(std::uintptr_t address) noexcept {
  const auto* const entry = by_end_.at_or_after(address + 1);
  return entry != nullptr ? std::optional(entry->second) : std::nullopt;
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
    remove(other);
    range.span = {std::min(range.span.start, other.span.start), std::max(range.span.end, other.span.end)};
    range.is_divided = range.is_divided || other.is_divided;
    range.lent_at = std::max(range.lent_at, other.lent_at);
  };
  if (const Range* const before = by_end_.find(range.span.start)) join(Range(*before));
  if (const auto after = next(range.span.end); after && after->span.start == range.span.end) join(*after);
  add(range);
}

void Ranges::erase(Span span) noexcept {
  for (std::uintptr_t at = span.start; at < span.end;) {
    const std::optional<Range> range = next(at);
    if (!range || range->span.start >= span.end) return;
    remove(*range);
    at = range->span.end;
    for (const Span rest : {Span{range->span.start, span.start}, Span{span.end, range->span.end}}) {
      if (rest.start < rest.end) add({rest, range->protection, range->state, range->is_divided, range->lent_at});
    }
  }
}

void Ranges::add(const Range& range) noexcept {
  if (by_end_.put(range.span.end, range) != nullptr) tally(range, 1);
}

void Ranges::remove(const Range& range) noexcept {
  by_end_.erase(range.span.end);
  tally(range, ~std::size_t{0});
}

void Ranges::tally(const Range& range, std::size_t sign) noexcept {
  const std::size_t change = sign * range.span.size();
  count_ += sign;
  bytes_[static_cast<std::size_t>(range.state)] += change;
  if (range.is_writable()) writable_bytes_ += change;
  if (range.is_writable() && range.state == State::plain) plain_writable_bytes_ += change;
}

}  // namespace hf::mappings

#include "host/density/ranges.hpp"

#include <algorithm>
#include <tuple>

namespace hf::density {

std::optional<Range> Ranges::next(std::uintptr_t address) noexcept {
  const Range* const range = all_.next(address);
  return range != nullptr ? std::optional(*range) : std::nullopt;
}

std::optional<Range> Ranges::holding(Span span) noexcept {
  const std::optional<Range> range = next(span.start);
  return range && range->span.start <= span.start && span.end <= range->span.end ? range : std::nullopt;
}

std::optional<Range> Ranges::successor_of(const Range& block) noexcept {
  std::optional<Range> found;
  for (const auto& [end, range] : all_) {
    if (range.source == block.source && range.serial > block.serial && (!found || range.serial < found->serial))
      found = range;
  }
  return found;
}

void Ranges::put(Range range) noexcept {
  if (range.span.empty()) return;
  erase(range.span);
  const auto kind_of = [](const Range& each) {
    return std::tuple(each.owner, each.protection, each.is_left_alone, each.serial);
  };
  const auto join = [&](const Range& other) {
    if (kind_of(other) != kind_of(range)) return;
    erase(other.span);
    range.span = {std::min(range.span.start, other.span.start), std::max(range.span.end, other.span.end)};
  };
  if (const auto before = next(range.span.start - 1); before && before->span.end == range.span.start) join(*before);
  if (const auto after = next(range.span.end); after && after->span.start == range.span.end) join(*after);
  add(range);
}

void Ranges::erase(Span span) noexcept {
  all_.cut(
      span, [&](const Range& old) { tally(old, ~std::size_t{0}); },
      [&](Range old, Span rest) {
        old.span = rest;
        add(old);
      });
}

void Ranges::add(const Range& range) noexcept {
  if (all_.add(range)) tally(range, 1);
}

void Ranges::tally(const Range& range, std::size_t sign) noexcept {
  const std::size_t change = range.is_writable() && range.owner != Owner::shared ? sign * range.span.size() : 0;
  writable_bytes_ += change;
  if (range.owner == Owner::program) programs_writable_bytes_ += change;
}

}  // namespace hf::density

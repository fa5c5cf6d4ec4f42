// The mappings that the program has made itself, and how much of each is resident. All of it needs the recorder's lock.
#pragma once

#include <optional>
#include <span>

#include "core/span.hpp"

namespace hf::trace::mapped {

[[nodiscard]] bool start() noexcept;

// In the place of whatever was there. A later mapping has a higher number. Returns what it holds already: shared
// memory counts whether or not this process has touched it.
std::size_t add(Span span, std::uint64_t flags, std::uint64_t number, int descriptor, std::uint64_t offset) noexcept;
void remove(Span span) noexcept;

// Of the first in a span; nothing if there is none.
std::optional<std::uint64_t> flags_of(Span span) noexcept;
inline bool overlaps(Span span) noexcept { return flags_of(span).has_value(); }

// The first part of a span that has a mapping with a higher number; or the span's end.
Span first_after(std::uint64_t number, Span span) noexcept;

struct Change {
  Span span;
  std::size_t resident_bytes;
};

// Fills a list with the mappings from an address on whose resident bytes are not what they were.
std::span<Change> next_changes(std::uintptr_t address, std::span<Change> list) noexcept;

}  // namespace hf::trace::mapped

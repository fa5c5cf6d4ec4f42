// The mappings that the program has made itself, and how much of each is resident.
#pragma once

#include <cstddef>
#include <optional>

#include "core/span.hpp"
#include "os/file.hpp"

namespace hf::trace::mapped {

[[nodiscard]] bool start() noexcept;

// In the place of whatever was there.
void add(Span span, bool is_shared) noexcept;

// Returns whether the last that it took a part from was shared; nothing if there was none.
std::optional<bool> remove(Span span) noexcept;

struct Change {
  Span span;
  std::size_t resident_bytes;
};

// The first mapping from an address on whose resident bytes are not what they were.
std::optional<Change> next_change(const os::File& pagemap, std::uintptr_t address) noexcept;

bool overlaps(Span span) noexcept;

}  // namespace hf::trace::mapped

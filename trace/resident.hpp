// What the kernel says is resident, by kind. One thread at a time.
#pragma once

#include <atomic>
#include <cstddef>

#include "core/span.hpp"
#include "os/file.hpp"

namespace hf::trace::resident {

struct Totals {
  std::size_t peak_bytes = 0, anonymous_bytes = 0, file_bytes = 0, shared_bytes = 0;

  std::size_t bytes() const noexcept { return anonymous_bytes + file_bytes + shared_bytes; }
};
Totals totals() noexcept;

std::size_t bytes_in(const os::File& pagemap, Span span) noexcept;

// The memory that the loader and libc map without our seeing it.
struct StaticAndStacks {
  std::size_t static_bytes = 0, stack_bytes = 0;
};
StaticAndStacks static_and_stacks(bool (*is_programs)(Span) noexcept) noexcept;

}  // namespace hf::trace::resident

// What the host allocator is asked for, and what it gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/placement.hpp"
#include "core/policy.hpp"
#include "core/settle.hpp"

namespace hf::host {

enum class Fill { none, zeros };

struct Request {
  std::size_t size = 0;
  std::size_t alignment = 1;
  Policy policy{};
  Fill fill = Fill::none;
  void* old_block = nullptr;  // It may be resized instead. If not, it is left as it is.
  const void* caller = nullptr;
  std::optional<Settle> settle{};  // In the place of HUGEFIRST_SETTLE.
  Placement placement{};
  bool is_inspected_on_free = false;  // So it should be easy to tell from other blocks by its address.
  bool starts_on_granule = false;     // If it is large, under auto too.
};

struct Allocation {
  void* address = nullptr;  // Null on failure.
  std::uint32_t flags = 0;  // HUGEFIRST_BLOCK_*
  bool was_resized = false;
  bool was_cache_hit = false;
  bool is_untouched = false;  // All its pages are as the kernel gave them.
};

}  // namespace hf::host

#include "host/common/mapping_count.hpp"

#include <algorithm>
#include <atomic>

#include "os/memory_supply.hpp"
#include "os/sandbox.hpp"

namespace hf::mapping_count {
namespace {

// Counting takes about half a microsecond for each mapping.
constexpr std::ptrdiff_t fewest_changes = 4000;

constinit std::atomic<std::ptrdiff_t> changes_until_count = fewest_changes;
constinit std::atomic<bool> high = false;

}  // namespace

void note_change() noexcept { changes_until_count.fetch_sub(1, std::memory_order_relaxed); }

void update() noexcept {
  if (changes_until_count.load(std::memory_order_relaxed) > 0 || os::sandbox::is_confined()) return;
  changes_until_count = fewest_changes;
  const auto [count, limit] = machine::count_mappings();
  high = limit != 0 && count > limit / 3;
  changes_until_count = std::max(fewest_changes, static_cast<std::ptrdiff_t>(saturating_minus(limit / 3, count) / 2));
}

bool is_high() noexcept { return high.load(std::memory_order_relaxed); }

}  // namespace hf::mapping_count

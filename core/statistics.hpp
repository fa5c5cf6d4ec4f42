// The statistics of a run, and their two forms: the JSON file and the summary.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/launcher.hpp"
#include "core/resident.hpp"
#include "core/space.hpp"
#include "core/text.hpp"

namespace hf {

// Keys may be added within a format. Anything else needs a new number, and a reader for the old one.
inline constexpr int statistics_format = 1;

enum class Counter : std::uint8_t {
  allocations,
  peak_bytes,
  live_bytes,
  huge_requests,
  huge_allocations,
  fallbacks,
  failures,
  limit_refusals,
  cache_hits,
  p2p_allocations,
  p2p_fallbacks,
  hook_allocations,
  measured_bytes,
  measured_huge_bytes,
  managed_allocations,
  async_allocations,
  pool_allocations,
  virtual_allocations,
  array_allocations,
  registrations,
  redirected_lookups,
  settled_pinned_bytes,
  settled_locked_bytes,
  left_pageable_bytes,
  over_pin_limit_bytes,
  pin_refused_bytes,
  lock_refused_bytes,
  uncopied_bytes,
  mapped_bytes,
  mapped_peak_bytes,
  mapped_measured_bytes,
  mapped_measured_huge_bytes,
  shared_bytes,
  shared_huge_bytes,
};

struct CounterKey {
  Counter counter;
  std::string_view name;
  std::uint32_t spaces = every_space;
};

inline constexpr std::array counter_keys = {
    CounterKey{Counter::allocations, "allocations"},
    CounterKey{Counter::peak_bytes, "peak_bytes"},
    CounterKey{Counter::live_bytes, "live_bytes"},
    CounterKey{Counter::huge_requests, "huge_requests"},
    CounterKey{Counter::huge_allocations, "huge_allocations"},
    CounterKey{Counter::fallbacks, "fallbacks"},
    CounterKey{Counter::failures, "failures"},
    CounterKey{Counter::limit_refusals, "limit_refusals"},
    CounterKey{Counter::cache_hits, "cache_hits"},
    CounterKey{Counter::p2p_allocations, "p2p_allocations"},
    CounterKey{Counter::p2p_fallbacks, "p2p_fallbacks"},
    CounterKey{Counter::hook_allocations, "hook_allocations"},
    CounterKey{Counter::measured_bytes, "measured_bytes", HUGEFIRST_HOST | HUGEFIRST_PINNED},
    CounterKey{Counter::measured_huge_bytes, "measured_huge_bytes", HUGEFIRST_HOST | HUGEFIRST_PINNED},
    CounterKey{Counter::managed_allocations, "managed_allocations", HUGEFIRST_DEVICE},
    CounterKey{Counter::async_allocations, "async_allocations", HUGEFIRST_DEVICE},
    CounterKey{Counter::pool_allocations, "pool_allocations", HUGEFIRST_DEVICE},
    CounterKey{Counter::virtual_allocations, "virtual_allocations", HUGEFIRST_DEVICE},
    CounterKey{Counter::array_allocations, "array_allocations", HUGEFIRST_DEVICE},
    CounterKey{Counter::registrations, "registrations", HUGEFIRST_PINNED},
    CounterKey{Counter::redirected_lookups, "redirected_lookups", HUGEFIRST_DEVICE},
    CounterKey{Counter::settled_pinned_bytes, "settled_pinned_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::settled_locked_bytes, "settled_locked_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::left_pageable_bytes, "left_pageable_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::over_pin_limit_bytes, "over_pin_limit_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::pin_refused_bytes, "pin_refused_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::lock_refused_bytes, "lock_refused_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::uncopied_bytes, "uncopied_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::mapped_bytes, "mapped_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::mapped_peak_bytes, "mapped_peak_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::mapped_measured_bytes, "mapped_measured_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::mapped_measured_huge_bytes, "mapped_measured_huge_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::shared_bytes, "shared_bytes", HUGEFIRST_HOST},
    CounterKey{Counter::shared_huge_bytes, "shared_huge_bytes", HUGEFIRST_HOST},
};

template <class Value>
struct PerCounter {
  std::array<Value, counter_keys.size()> values;

  constexpr Value& operator[](Counter counter) noexcept { return values[static_cast<std::size_t>(counter)]; }
  constexpr const Value& operator[](Counter counter) const noexcept {
    return values[static_cast<std::size_t>(counter)];
  }
};

// For a count of live bytes: one thread's batch of frees can arrive before another's batch of allocations.
constexpr std::uint64_t at_least_zero(std::uint64_t wrapped) noexcept { return wrapped > INT64_MAX ? 0 : wrapped; }

// The host always is.
constexpr bool is_worth_showing(Space space, const PerCounter<std::uint64_t>& counts) noexcept {
  return space == Space::host ||
         counts[Counter::allocations] + counts[Counter::failures] + counts[Counter::peak_bytes] != 0;
}

// Nodes with higher numbers go uncounted.
inline constexpr std::size_t counted_nodes = 64;
using BytesByNode = std::array<std::uint64_t, counted_nodes>;

struct RuleCount {
  std::string_view text;
  std::uint64_t matches = 0;
};

inline constexpr std::size_t max_plugin_rows = 32, max_label_bytes = 63;

struct PluginRow {
  std::string_view label;
  std::uint64_t value = 0;
  std::uint32_t kind = 0;  // HUGEFIRST_ROW_*
};

// A view: whoever fills it keeps the text alive.
struct Statistics {
  std::string_view program;
  std::string_view hostname;
  std::uint64_t pid = 0;
  std::uint64_t processes = 1;  // More than one in a sum that the command has made.
  std::optional<PlaceInJob> place{};
  BatchJob job{};
  bool has_exited = true, is_forked = false;
  std::uint64_t start_microseconds = 0, end_microseconds = 0;  // Since 1970.
  std::uint64_t start_ticks = 0;                               // Since boot.
  ResidentPeak resident{};
  std::string_view run{};      // The mark of the command that started it.
  std::string_view opening{};  // Lines of the summary that come before the resident peak.
  std::string_view lead{};     // Lines of the summary that follow the resident peak.
  std::string_view device_group{};
  PerSpace<std::string_view> policies{};
  PerSpace<PerCounter<std::uint64_t>> counts{};
  PerSpace<BytesByNode> bytes_by_node{};
  std::span<const RuleCount> rules;
  std::span<const PluginRow> plugin_rows{};
  std::span<const std::string_view> notes;
};

// Enough for either form, with the longest rules that an option can hold.
inline constexpr std::size_t statistics_text_bytes = std::size_t{96} * 1024;

void write_json(const Statistics& statistics, Writer& out) noexcept;
void write_summary(const Statistics& statistics, Writer& out) noexcept;

}  // namespace hf

// What a process's resident memory is made of.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace hf::cli {

// The kernel's figures at one moment, and what the events say of that moment.
struct ResidentMoment {
  std::uint64_t microseconds = 0;
  double anonymous_bytes = 0, file_bytes = 0, shared_bytes = 0, static_bytes = 0, stack_bytes = 0;
  double mapped_bytes = 0, live_bytes = 0, most_live_bytes = 0, inherited_bytes = 0;

  double total() const { return anonymous_bytes + file_bytes + shared_bytes; }
};

struct ResidentPart {
  std::string_view name, label;
  double bytes;
};

// They add up to `peak_bytes`, which is at least the moment's total. Each part of the anonymous memory is at most what
// those before it have left, since a live block need not be resident.
inline std::array<ResidentPart, 9> parts_of(const ResidentMoment& moment, double peak_bytes) {
  double rest = moment.anonymous_bytes;
  const auto take = [&](double most) {
    const double bytes = std::clamp(most, 0.0, rest);
    rest -= bytes;
    return bytes;
  };
  const double mapped = take(moment.mapped_bytes), fixed = take(moment.static_bytes), stacks = take(moment.stack_bytes);
  const double live = take(moment.live_bytes), inherited = take(moment.inherited_bytes);
  // An allocator rarely has more than twice the most that was ever live, and its own tables.
  const double kept = take(2 * moment.most_live_bytes - live + 8 * 1024 * 1024);
  return {{{"malloc", "live malloc blocks", live},
           {"allocator", "kept by the allocator", kept},
           {"mapped", "mappings", mapped},
           {"shared", "shared memory", moment.shared_bytes},
           {"static", "static data", fixed},
           {"stacks", "stacks", stacks},
           {"files", "files", moment.file_bytes},
           {"inherited", "older than the trace", inherited},
           {"unexplained", "unexplained", rest + std::max(peak_bytes - moment.total(), 0.0)}}};
}

}  // namespace hf::cli

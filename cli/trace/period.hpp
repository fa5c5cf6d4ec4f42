// The part of a job's time that a report covers, as one of its processes sees it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace hf::cli {

// In microseconds since the process began, which may have been in the middle of it.
struct Period {
  std::int64_t start = 0, length = 1;

  std::uint64_t from() const { return static_cast<std::uint64_t>(std::max<std::int64_t>(start, 0)); }
  std::uint64_t to() const { return static_cast<std::uint64_t>(std::max<std::int64_t>(start + length, 0)); }

  // Where a time lies, if the period is cut into this many equal parts. Its end is in the last.
  double position(std::uint64_t microseconds, std::size_t parts) const {
    const double share = (static_cast<double>(microseconds) - static_cast<double>(start)) / static_cast<double>(length);
    return std::clamp(share, 0.0, 1 - 1e-12) * static_cast<double>(parts);
  }
};

}  // namespace hf::cli

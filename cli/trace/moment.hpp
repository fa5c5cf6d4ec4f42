// A time in a trace as people type it, for --from and --to.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hf::cli {

class Moment {
 public:
  // Throws a Failure that names the flag and says what it takes.
  Moment(std::string_view flag, std::string_view text);

  // In microseconds after the job's start, which is given since 1970. It may lie outside the job.
  // A weekday or a time of day is the last one before the end, or the first one after `from`.
  std::int64_t within(std::uint64_t start, std::uint64_t length, std::optional<std::int64_t> from = {}) const;

  const std::string& typed() const { return typed_; }

 private:
  std::string typed_, text_;
};

struct TimeRange {
  std::optional<Moment> from, to;
  std::optional<std::string> region;  // In the place of those.
};

// Local time, from microseconds since 1970.
std::string clock_text(std::uint64_t microseconds);

}  // namespace hf::cli

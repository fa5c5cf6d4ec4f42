// Which setting, if any, the measurements of `hugefirst tune` support.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/launch/preload.hpp"
#include "core/size.hpp"

namespace hf::cli {

// With fewer, noise cannot be told from a difference.
inline constexpr std::size_t min_rounds = 3;
inline constexpr std::size_t max_rounds = 10'000;

struct Contender {
  Variables options;
  std::vector<double> seconds{}, peak_bytes{};  // One of each for a round.
  std::string fault{};                          // How its result differed from that without the preload.
  std::vector<double> system_seconds{}, faults{};
  bool is_glibcs = false;  // glibc's own huge pages, with no preload.
};

double median(std::vector<double> values);

// Half the range, as a share of the median.
double spread(const std::vector<double>& values);

// By a t-test at 99% on the rounds' ratios, and by at least 3%.
bool is_clearly_less(const std::vector<double>& values, const std::vector<double>& others);

// How many rounds in all it would take to show that `values` are less, or that they are not by 5%. No more than there
// are, if either has been shown.
std::size_t rounds_to_tell(const std::vector<double>& values, const std::vector<double>& others);

enum class Standing { faulty, over_memory_cap, slower, level, smaller, faster };

// A percentage is of the peak without the preload, and never comes to less than 32 MiB.
Standing standing_of(const Contender& contender, const Contender& plain, Amount extra_memory);

// The first contender is the program without the preload. Earlier ones are simpler, and win ties. So does glibc's own,
// if it is within 5% of the time and a tenth of the memory, or 4 MiB.
std::optional<std::size_t> recommend(const std::vector<Contender>& contenders, Amount extra_memory);

}  // namespace hf::cli

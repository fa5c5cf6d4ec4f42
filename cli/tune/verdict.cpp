#include "cli/tune/verdict.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace hf::cli {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

double spread(const std::vector<double>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  return (high - low) / 2 / median(values);
}

namespace {

// Of the logarithms of the rounds' ratios.
struct Gains {
  Gains(const std::vector<double>& values, const std::vector<double>& others)
      : rounds(std::min(values.size(), others.size())) {
    const auto count = static_cast<double>(rounds);
    for (std::size_t i = 0; i < rounds; ++i) mean += std::log(others[i] / values[i]) / count;
    for (std::size_t i = 0; i < rounds; ++i)
      variance += std::pow(std::log(others[i] / values[i]) - mean, 2) / (count - 1);
  }

  // How far off the mean may be after so many rounds: by Student's t, two-sided at 99%, from 3 on.
  double margin_after(std::size_t count) const {
    constexpr std::array critical = {9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05, 3.01, 2.98};
    return critical[std::min(count - min_rounds, critical.size() - 1)] *
           std::sqrt(variance / static_cast<double>(count));
  }

  bool are_clear_after(std::size_t count) const { return mean > std::log(1.03) && mean > margin_after(count); }

  std::size_t rounds;
  double mean = 0, variance = 0;
};

}  // namespace

bool is_clearly_less(const std::vector<double>& values, const std::vector<double>& others) {
  const Gains gains(values, others);
  return gains.rounds >= min_rounds && gains.are_clear_after(gains.rounds);
}

std::size_t rounds_to_tell(const std::vector<double>& values, const std::vector<double>& others) {
  const Gains gains(values, others);
  if (gains.rounds < min_rounds) return min_rounds;
  std::size_t count = gains.rounds;
  while (count < max_rounds && !gains.are_clear_after(count) &&
         gains.mean + gains.margin_after(count) >= std::log(1.05))
    ++count;
  return count;
}

Standing standing_of(const Contender& contender, const Contender& plain, Amount extra_memory) {
  constexpr std::size_t trifle_bytes = 32 * MiB;
  if (!contender.fault.empty()) return Standing::faulty;
  const double plain_peak = median(plain.peak_bytes), peak = median(contender.peak_bytes);
  const std::size_t cap = std::max(extra_memory.of(static_cast<std::size_t>(plain_peak)),
                                   extra_memory.unit == Amount::Unit::bytes ? 0 : trifle_bytes);
  if (peak - plain_peak > static_cast<double>(cap)) return Standing::over_memory_cap;
  if (is_clearly_less(contender.seconds, plain.seconds)) return Standing::faster;
  if (is_clearly_less(plain.seconds, contender.seconds)) return Standing::slower;
  const bool is_smaller = plain_peak - peak > std::max<double>(plain_peak / 10, trifle_bytes) &&
                          is_clearly_less(contender.peak_bytes, plain.peak_bytes);
  return is_smaller ? Standing::smaller : Standing::level;
}

std::optional<std::size_t> recommend(const std::vector<Contender>& contenders, Amount extra_memory) {
  std::optional<std::size_t> best;
  Standing best_standing = Standing::level;
  for (std::size_t i = 1; i < contenders.size(); ++i) {
    if (contenders[i].is_glibcs) continue;
    const Standing standing = standing_of(contenders[i], contenders[0], extra_memory);
    if (standing > best_standing ||
        (best && standing == best_standing && is_clearly_less(contenders[i].seconds, contenders[*best].seconds))) {
      best = i;
      best_standing = standing;
    }
  }
  const auto own = std::ranges::find(contenders, true, &Contender::is_glibcs);
  if (own == contenders.end() || standing_of(*own, contenders[0], extra_memory) <= Standing::level) return best;
  const bool is_as_good = !best || (median(own->seconds) <= 1.05 * median(contenders[*best].seconds) &&
                                    median(own->peak_bytes) <= 1.1 * median(contenders[*best].peak_bytes) + 4 * MiB);
  return is_as_good ? static_cast<std::size_t>(own - contenders.begin()) : best;
}

}  // namespace hf::cli

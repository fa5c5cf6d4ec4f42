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

bool is_clearly_less(const std::vector<double>& values, const std::vector<double>& others) {
  // Student's t, two-sided, from 3 rounds on.
  constexpr std::array critical = {9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05, 3.01, 2.98};
  std::vector<double> gains(std::min(values.size(), others.size()));
  if (gains.size() < min_rounds) return false;
  for (std::size_t i = 0; i < gains.size(); ++i) gains[i] = std::log(others[i] / values[i]);
  const auto count = static_cast<double>(gains.size());
  const double mean = std::reduce(gains.begin(), gains.end()) / count;
  double squares = 0;
  for (const double gain : gains) squares += (gain - mean) * (gain - mean);
  const double error = std::sqrt(squares / (count - 1) / count);
  return mean > std::log(1.03) && mean > critical[std::min(gains.size() - min_rounds, critical.size() - 1)] * error;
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
    const Standing standing = standing_of(contenders[i], contenders[0], extra_memory);
    if (standing > best_standing ||
        (best && standing == best_standing && is_clearly_less(contenders[i].seconds, contenders[*best].seconds))) {
      best = i;
      best_standing = standing;
    }
  }
  return best;
}

}  // namespace hf::cli

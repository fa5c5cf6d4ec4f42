// What keeps growing: a site whose memory rises, does not fall back, and is still rising late in its process's life.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

namespace hf::cli {

// The mean of a site's live bytes in each of 32 parts of that life, as far as it is in the period.
// Those of stacks and of processes add up.
using Means = std::array<float, 32>;

struct Growth {
  double bytes = 0;       // In the second half.
  double time_share = 1;  // Of that half, from the first rise to the last.
  bool goes_on = false;
};

// Its rise, less what a few single steps or its ups and downs could explain. The first quarter is for warming up.
inline Growth growth_in(Means means) {
  constexpr std::size_t count = std::tuple_size_v<Means>, warm = count / 4 - 1, middle = count / 2 - 1,
                        late = count - 7;
  // A program may free everything as it ends.
  for (std::size_t i = count - 4; i < count; ++i) means[i] = std::max(means[i], means[i - 1]);
  // The last is 0, so that each has a next.
  std::array<double, count> rises{};
  double lasting = means.back(), largest_fall = 0;
  for (std::size_t i = count - 1; i-- > warm;) {
    rises[i] = std::max(lasting - means[i], 0.0);
    lasting -= rises[i];
    largest_fall = std::max(largest_fall, means[i] - lasting);
  }
  // A step shows in two rises. The three largest count only as much as the next, which is nothing if there is none.
  std::array<double, count> others = rises;
  double step = 0;
  for (int rank = 0; rank < 4; ++rank) {
    std::size_t best = warm;
    for (std::size_t i = warm; i + 1 < count; ++i)
      best = others[i] + others[i + 1] > others[best] + others[best + 1] ? i : best;
    step = std::exchange(others[best], 0) + std::exchange(others[best + 1], 0);
  }
  const double rounding = 1e-5 * means.back();
  double unexplained = -3 * largest_fall, second_half = 0, lately = 0;
  std::size_t first = count, last = 0;
  for (std::size_t i = warm; i < count; ++i) {
    const double rise = std::min(rises[i], step);
    unexplained += rise;
    if (i < middle || rise <= std::max(step / 8, rounding)) continue;
    second_half += rise;
    lately += i >= late ? rise : 0;
    std::tie(first, last) = std::pair(std::min(first, i), i);
  }
  const double bytes = std::min(second_half, unexplained);
  if (bytes <= rounding) return {};
  // A rise that begins or ends within the half touches one part more than it lasts.
  const double parts =
      static_cast<double>(last + 1 - first) - (first > middle ? 0.5 : 0) - (last + 2 < count ? 0.5 : 0);
  return {bytes, std::max(parts, 1.0) / (count - 1 - middle), lately >= second_half / 12};
}

inline double sustained_growth(const Means& means) {
  const Growth growth = growth_in(means);
  return growth.goes_on ? growth.bytes : 0;
}

// Whether one site only takes over what another gives up, as when a cache replaces the entries that it began with.
inline bool is_turnover(const Means& rising, const Means& falling) {
  const auto change = [](const Means& means) { return means[means.size() - 5] - means[means.size() / 4 - 1]; };
  Means both;
  std::ranges::transform(rising, falling, both.begin(), std::plus());
  return std::abs(change(both)) < change(rising) / 2 && sustained_growth(both) < sustained_growth(rising) / 4;
}

// The mirror image of growth.
inline bool keeps_falling(Means means) {
  const float highest = std::ranges::max(means);
  for (float& mean : means) mean = highest - mean;
  return growth_in(means).bytes > 0;
}

class MeansOverTime {
 public:
  // `store` is given a site, a part and its mean.
  template <class Store>
  void advance(double position, Store store) {
    for (; static_cast<double>(part_ + 1) <= position; ++part_) {
      for (std::uint32_t site = 0; site < sites_.size(); ++site) {
        store(site, part_, static_cast<float>(sites_[site].mean));
        sites_[site].mean = sites_[site].bytes;
      }
    }
    rest_of_part_ = static_cast<double>(part_ + 1) - position;
  }

  void add_site() { sites_.emplace_back(); }

  void change(std::uint32_t site, double bytes) {
    sites_[site].bytes += bytes;
    sites_[site].mean += bytes * rest_of_part_;
  }

  template <class Store>
  void finish(Store store) {
    advance(Means().size(), store);
  }

 private:
  struct Level {
    double bytes = 0, mean = 0;  // The mean if nothing more changes in this part.
  };

  std::vector<Level> sites_;
  std::size_t part_ = 0;
  double rest_of_part_ = 1;
};

}  // namespace hf::cli

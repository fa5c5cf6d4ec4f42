// What keeps growing: a site whose memory rises, does not fall back, and is still rising late in its process's life.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

namespace hf::cli {

// The mean of a site's live bytes in each sixteenth of that life, as far as it is in the period.
// Those of stacks and of processes add up.
using Means = std::array<float, 16>;

// Its rise over the second half, less what a single step or its ups and downs could explain.
inline double sustained_growth(Means means) {
  constexpr std::size_t count = std::tuple_size_v<Means>, warm = count / 4 - 1, middle = count / 2 - 1;
  // A program may free everything as it ends.
  for (std::size_t i = count - 2; i < count; ++i) means[i] = std::max(means[i], means[i - 1]);
  Means lasting = means;
  double largest_fall = 0, largest_step = 0;
  for (std::size_t i = count - 1; i-- > warm;) {
    lasting[i] = std::min(lasting[i], lasting[i + 1]);
    largest_fall = std::max<double>(largest_fall, means[i] - lasting[i]);
    // A step shows in two means.
    largest_step = std::max<double>(largest_step, lasting[std::min(i + 2, count - 1)] - lasting[i]);
  }
  const double unexplained = lasting.back() - lasting[warm] - largest_step - 3 * largest_fall;
  const double rounding = 1e-5 * lasting.back();
  const double growth = std::min<double>(lasting.back() - lasting[middle], unexplained);
  return growth > rounding ? growth : 0;
}

// Whether one site only takes over what another gives up, as when a cache replaces the entries that it began with.
inline bool is_turnover(const Means& rising, const Means& falling) {
  const auto change = [](const Means& means) { return means[means.size() - 3] - means[means.size() / 4 - 1]; };
  Means both;
  std::ranges::transform(rising, falling, both.begin(), std::plus());
  return std::abs(change(both)) < change(rising) / 2 && sustained_growth(both) < sustained_growth(rising) / 4;
}

// The mirror image of growth.
inline bool keeps_falling(Means means) {
  const float highest = std::ranges::max(means);
  for (float& mean : means) mean = highest - mean;
  return sustained_growth(means) > 0;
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

// Who held each GPU's memory at its peak, and at the peak of its tensors.
#pragma once

#include <map>
#include <utility>

#include "cli/trace/analysis.hpp"

namespace hf::cli {

// A pool's blocks come first and are filled later, and it seldom gives them back. So a GPU's peak is a long time, of
// which we keep the last moment at which something was allocated.
class GpuPeaks {
 public:
  explicit GpuPeaks(Analysis& result) : result_(result) {}

  // Before the site's figures change.
  void note_change(std::uint32_t number, double bytes) {
    const Site& site = result_.sites[number];
    Gpu& gpu = gpus_[site.device];
    save(gpu, number);
    gpu.bytes += bytes;
    if (site.holder == Holder::tensors) gpu.tensor_bytes += bytes;
  }

  void note_cached(int device, double bytes) { gpus_[device].cached_bytes = bytes; }

  // After an allocation, and all the changes that it brings.
  void note_growth(int device) {
    Gpu& gpu = gpus_[device];
    GpuPeak& peak = result_.gpus[device];
    if (gpu.bytes >= peak.bytes) {
      peak.bytes = gpu.bytes;
      peak.at_peak = {result_.microseconds, gpu.cached_bytes, {}};
      ++gpu.moments[0];
    }
    if (gpu.tensor_bytes > peak.tensor_bytes) {
      peak.tensor_bytes = gpu.tensor_bytes;
      peak.at_tensor_peak = {result_.microseconds, gpu.cached_bytes, {}};
      ++gpu.moments[1];
    }
  }

  void begin_period() {
    for (const auto& [device, gpu] : gpus_) note_growth(device);
  }

  // While the sites' leaked figures are still what is live.
  void finish() {
    for (auto& [device, peak] : result_.gpus) {
      Gpu& gpu = gpus_[device];
      for (const auto& [number, saved] : gpu.sites) {
        save(gpu, number);
        for (std::size_t i = 0; i < saved.size(); ++i) {
          if (saved[i].bytes <= 0) continue;
          Site& site = (i == 0 ? peak.at_peak : peak.at_tensor_peak).sites.emplace_back(result_.sites[number]);
          site.figures = {};
          site.figures[Figure::peak_bytes] = saved[i].bytes;
          site.figures[Figure::peak_blocks] = saved[i].blocks;
        }
      }
    }
  }

 private:
  struct Saved {
    std::uint64_t moment = 0;
    double bytes = 0, blocks = 0;
  };

  struct Gpu {
    double bytes = 0, tensor_bytes = 0, cached_bytes = 0;
    std::array<std::uint64_t, 2> moments{};  // How often each peak has been renewed.
    std::map<std::uint32_t, std::array<Saved, 2>> sites;
  };

  // A site that has not changed since a moment still holds what it held then.
  void save(Gpu& gpu, std::uint32_t number) {
    const Figures& figures = result_.sites[number].figures;
    std::array<Saved, 2>& saved = gpu.sites[number];
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (saved[i].moment != gpu.moments[i])
        saved[i] = {gpu.moments[i], figures[Figure::leaked_bytes], figures[Figure::leaked_blocks]};
    }
  }

  Analysis& result_;
  std::map<int, Gpu> gpus_;
};

}  // namespace hf::cli

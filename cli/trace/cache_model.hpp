// A device cache without a bound on its bytes, which shows what the real one's bound cost.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "core/device_sizes.hpp"

namespace hf::cli {

class CacheModel {
 public:
  void put(std::uint64_t context, std::uint64_t size) {
    freed_.push_front({context, device_sizes::footprint(size)});
    if (freed_.size() > max_blocks) freed_.pop_back();
  }

  // The smallest cache that would still have had a block for this request.
  std::optional<std::uint64_t> take(std::uint64_t context, std::uint64_t size) {
    const Block wanted{context, device_sizes::footprint(size)};
    std::uint64_t bytes = 0;
    for (auto block = freed_.begin(); block != freed_.end(); ++block) {
      bytes += block->bytes;
      if (*block != wanted) continue;
      freed_.erase(block);
      return bytes;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t max_blocks = 4096;  // As in the library.

  struct Block {
    std::uint64_t context, bytes;
    bool operator==(const Block&) const = default;
  };

  std::deque<Block> freed_;  // Newest first.
};

}  // namespace hf::cli

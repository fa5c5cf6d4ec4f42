// Free chunks by size, in eight lists to each doubling. One that is shorter than a page waits for a neighbour instead.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "host/medium/chunk.hpp"

namespace hf::medium {

class Bins {
 public:
  void add(Chunk& chunk) noexcept {
    if (chunk.size < min_page_bytes) return;
    const std::size_t bin = bin_of(chunk.size);
    lists_[bin].push(chunk);
    filled_[bin / 64] |= std::uint64_t{1} << bin % 64;
  }

  void remove(Chunk& chunk) noexcept {
    if (chunk.size < min_page_bytes) return;
    const std::size_t bin = bin_of(chunk.size);
    lists_[bin].remove(chunk);
    if (lists_[bin].newest == nullptr) filled_[bin / 64] &= ~(std::uint64_t{1} << bin % 64);
  }

  // About the smallest that has this size, and of those the one that was freed last.
  Chunk* fit(std::size_t size) const noexcept {
    constexpr int max_looks = 4;
    const std::size_t bin = bin_of(std::max(size, min_page_bytes));
    Chunk* chunk = lists_[bin].newest;
    for (int look = 0; chunk != nullptr && look < max_looks; ++look, chunk = chunk->links.older) {
      if (chunk->size >= size) return chunk;
    }
    std::uint64_t wanted = ~std::uint64_t{1} << bin % 64;
    for (std::size_t word = bin / 64; word < filled_.size(); ++word, wanted = UINT64_MAX) {
      if (const std::uint64_t found = filled_[word] & wanted)
        return lists_[word * 64 + static_cast<std::size_t>(std::countr_zero(found))].newest;
    }
    return nullptr;
  }

  // The first that passes a test among those of about this size or more, from the largest and oldest on.
  template <class Test>
  Chunk* find_from_top(std::size_t min_size, Test test) const noexcept {
    for (std::size_t bin = count; bin-- > bin_of(min_size);) {
      for (Chunk* chunk = lists_[bin].oldest; chunk != nullptr; chunk = chunk->links.newer) {
        if (test(*chunk)) return chunk;
      }
    }
    return nullptr;
  }

 private:
  static constexpr std::size_t count = 128;

  static std::size_t bin_of(std::size_t size) noexcept {
    const auto shift = static_cast<std::size_t>(std::bit_width(size)) - 4;
    return std::min((shift - 10) * 8 + (size >> shift), count - 1);
  }

  std::array<std::uint64_t, count / 64> filled_{};
  std::array<LinkedList<Chunk, &Chunk::links>, count> lists_{};
};

}  // namespace hf::medium

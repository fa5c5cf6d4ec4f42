// A set of 2 MiB granules of the address space, with a bit for each. It takes no lock, and starts as zeros.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "core/span.hpp"
#include "runtime/page_map.hpp"

namespace hf {

class GranuleSet {
 public:
  // Each takes any address in the granule. The first fails only without memory.
  bool add(std::uintptr_t address) noexcept {
    if (address >= page_map::address_limit) return false;
    const std::size_t leaf = address / leaf_bytes;
    if (leaves_[leaf] == nullptr && page_map::fill_slot(leaves_[leaf], leaf_words) == nullptr) return false;
    if ((used_leaves_[leaf / 64] & bit(leaf)) == 0) used_leaves_[leaf / 64] |= bit(leaf);
    if (!contains(address)) *word_for(address) |= bit(address / huge_page_bytes);
    return true;
  }

  // Returns whether it was there.
  bool remove(std::uintptr_t address) noexcept {
    const std::uint64_t own = bit(address / huge_page_bytes);
    return contains(address) && (word_for(address)->fetch_and(~own) & own) != 0;
  }

  bool contains(std::uintptr_t address) const noexcept {
    const Word* const word = word_for(address);
    return word != nullptr && (*word & bit(address / huge_page_bytes)) != 0;
  }

  // The start of the first member that a span touches; 0 if there is none.
  std::uintptr_t first_in(Span span) const noexcept {
    const std::uintptr_t end = span.empty() ? 0 : std::min(span.end, page_map::address_limit);
    for (std::uintptr_t at = round_down(span.start, huge_page_bytes); at < end;) {
      const std::size_t leaf = at / leaf_bytes;
      if (const std::uint64_t used = used_leaves_[leaf / 64] >> leaf % 64; (used & 1U) == 0) {
        at =
            (used == 0 ? round_up(leaf + 1, 64) : leaf + static_cast<std::size_t>(std::countr_zero(used))) * leaf_bytes;
      } else if (const std::uint64_t members = *word_for(at) >> at / huge_page_bytes % 64; members == 0) {
        at = round_up(at + 1, word_bytes);
      } else {
        at += static_cast<std::size_t>(std::countr_zero(members)) * huge_page_bytes;
        return at < end ? at : 0;
      }
    }
    return 0;
  }

  // The visitor may change the set.
  template <class Visit>
  void for_each_in(Span span, Visit visit) const noexcept {
    for (std::uintptr_t at = 0; (at = first_in(span)) != 0; span = span & Span{at + huge_page_bytes, span.end})
      visit(at);
  }

 private:
  using Word = std::atomic<std::uint64_t>;
  static constexpr std::size_t leaf_words = 512, word_bytes = 64 * huge_page_bytes,
                               leaf_bytes = leaf_words * word_bytes;
  static constexpr std::size_t leaf_count = page_map::address_limit / leaf_bytes;

  static constexpr std::uint64_t bit(std::size_t number) noexcept { return std::uint64_t{1} << number % 64; }

  Word* word_for(std::uintptr_t address) const noexcept {
    Word* const leaf = address < page_map::address_limit ? leaves_[address / leaf_bytes].load() : nullptr;
    return leaf != nullptr ? leaf + address / word_bytes % leaf_words : nullptr;
  }

  std::array<Word, leaf_count / 64> used_leaves_;
  std::array<std::atomic<Word*>, leaf_count> leaves_;
};

inline constexpr Span everywhere = {0, std::uintptr_t{1} << 57U};

constexpr Span granule_at(std::uintptr_t address) noexcept { return Span{address, address + 1}.outer(huge_page_bytes); }

}  // namespace hf

// A map from addresses to small values. Neighbouring addresses share a page of slots, so that following a program
// through its heap misses the cache about as seldom as the program did.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "cli/trace/call_tree.hpp"

namespace hf::cli {

template <class Value>
class AddressTable {
 public:
  // False if the address is there already.
  bool add(std::uint64_t address, const Value& value) {
    const auto [entry, is_new] = page_numbers_.try_emplace(key_of(address));
    if (is_new) entry.value() = pages_.take();
    Page& page = pages_[entry->second];
    if ((page.used & bit_of(address)) != 0) return false;
    page.used |= bit_of(address);
    const std::uint32_t number = page.slots[slot_of(address)] = values_.take();
    values_[number] = value;
    return true;
  }

  std::optional<Value> remove(std::uint64_t address) {
    const auto entry = page_numbers_.find(key_of(address));
    if (entry == page_numbers_.end() || (pages_[entry->second].used & bit_of(address)) == 0) return std::nullopt;
    Page& page = pages_[entry->second];
    const std::uint32_t number = page.slots[slot_of(address)];
    values_.give_back(number);
    if ((page.used &= ~bit_of(address)) == 0) {
      pages_.give_back(entry->second);
      page_numbers_.erase(entry);
    }
    return values_[number];
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (const auto& [key, number] : page_numbers_) {
      for (std::uint64_t used = pages_[number].used; used != 0; used &= used - 1) {
        const auto slot = static_cast<std::size_t>(std::countr_zero(used));
        visit(key + slot * 16, values_[pages_[number].slots[slot]]);
      }
    }
  }

 private:
  struct Page {
    std::uint64_t used = 0;
    std::array<std::uint32_t, 64> slots;
  };

  template <class Item>
  class Pool {
   public:
    std::uint32_t take() {
      if (spare_.empty()) {
        items_.emplace_back();
        return static_cast<std::uint32_t>(items_.size() - 1);
      }
      const std::uint32_t number = spare_.back();
      spare_.pop_back();
      return number;
    }

    void give_back(std::uint32_t number) { spare_.push_back(number); }
    Item& operator[](std::uint32_t number) { return items_[number]; }

   private:
    std::vector<Item> items_;
    std::vector<std::uint32_t> spare_;
  };

  static std::size_t slot_of(std::uint64_t address) { return address / 16 % 64; }
  static std::uint64_t bit_of(std::uint64_t address) { return std::uint64_t{1} << slot_of(address); }
  static std::uint64_t key_of(std::uint64_t address) { return address - slot_of(address) * 16; }

  tsl::robin_map<std::uint64_t, std::uint32_t, MixedHash> page_numbers_;
  Pool<Page> pages_;
  Pool<Value> values_;
};

}  // namespace hf::cli

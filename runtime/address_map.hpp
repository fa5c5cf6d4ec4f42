// An ordered map whose nodes come from our own pages, so that it can be used under our locks and under any policy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <new>
#include <utility>

#include "core/size.hpp"
#include "os/memory.hpp"

namespace hf {

// Not thread-safe. Never destroyed, because programs free memory after our destructors would have run.
template <class Value, class Key = std::uintptr_t, auto map_table = os::map_table>
class AddressMap {
  struct Spare {
    Spare* next;
  };

  template <class Node>
  struct Allocator {
    using value_type = Node;

    explicit Allocator(Spare** list) noexcept : spares(list) {}
    template <class Other>
    explicit Allocator(const Allocator<Other>& other) noexcept : spares(other.spares) {}

    Node* allocate(std::size_t /*count*/) noexcept {
      static_assert(sizeof(Node) <= node_bytes);
      return reinterpret_cast<Node*>(std::exchange(*spares, (*spares)->next));
    }
    void deallocate(Node* node, std::size_t /*count*/) noexcept { *spares = new (node) Spare{*spares}; }

    Spare** spares;
  };

  using Entry = std::pair<const Key, Value>;
  using Map = std::map<Key, Value, std::less<>, Allocator<Entry>>;
  static constexpr std::size_t node_bytes = round_up(sizeof(Entry) + 4 * sizeof(void*), alignof(std::max_align_t));

 public:
  Value* find(const Key& key) noexcept {
    const auto found = map().find(key);
    return found == map().end() ? nullptr : &found->second;
  }

  // The entry with the greatest key up to this one.
  Entry* at_or_before(const Key& key) noexcept {
    auto found = map().upper_bound(key);
    return found == map().begin() ? nullptr : &*--found;
  }

  Entry* at_or_after(const Key& key) noexcept {
    const auto found = map().lower_bound(key);
    return found == map().end() ? nullptr : &*found;
  }

  // Adds or replaces. Null when there is no memory. Entries never move.
  Value* put(const Key& key, const Value& value) noexcept {
    if (spares_ == nullptr && !add_spares()) return nullptr;
    return &map().insert_or_assign(key, value).first->second;
  }

  void erase(const Key& key) noexcept { map().erase(key); }

  template <class Predicate>
  void erase_if(Predicate predicate) noexcept {
    std::erase_if(map(), predicate);
  }

  auto begin() noexcept { return map().begin(); }
  auto end() noexcept { return map().end(); }
  bool empty() noexcept { return map().empty(); }

 private:
  Map& map() noexcept {
    if (map_ == nullptr) map_ = new (storage_) Map(Allocator<Entry>(&spares_));
    return *map_;
  }

  bool add_spares() noexcept {
    constexpr std::size_t slab_bytes = 32 * KiB;
    char* const slab = static_cast<char*>(map_table(slab_bytes));
    for (std::size_t at = 0; slab != nullptr && at + node_bytes <= slab_bytes; at += node_bytes) {
      spares_ = new (slab + at) Spare{spares_};
    }
    return slab != nullptr;
  }

  Spare* spares_ = nullptr;
  Map* map_ = nullptr;
  alignas(Map) std::byte storage_[sizeof(Map)]{};
};

}  // namespace hf

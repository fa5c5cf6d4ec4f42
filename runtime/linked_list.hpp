// A doubly linked list through members of its items, newest first.
#pragma once

namespace hf {

template <class Item>
struct Neighbours {
  Item* newer = nullptr;
  Item* older = nullptr;
};

template <class Item, Neighbours<Item> Item::*links>
struct LinkedList {
  Item* newest = nullptr;
  Item* oldest = nullptr;

  void push(Item& item) noexcept {
    item.*links = {nullptr, newest};
    (newest != nullptr ? (newest->*links).newer : oldest) = &item;
    newest = &item;
  }

  void remove(Item& item) noexcept {
    const auto [newer, older] = item.*links;
    (newer != nullptr ? (newer->*links).older : newest) = older;
    (older != nullptr ? (older->*links).newer : oldest) = newer;
  }
};

}  // namespace hf

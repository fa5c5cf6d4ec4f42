// What has been learnt about return addresses, since reading unwind data takes a microsecond.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace hf {

// Starts as zeros, and is not thread-safe. An `Entry` has a `return_address`.
// Each address has two places to choose from, and the newer of a pair is in front.
template <class Entry, std::size_t pairs>
class CodeCache {
 public:
  template <class IsCurrent, class Learn>
  [[gnu::always_inline]] const Entry& find(std::uintptr_t return_address, IsCurrent is_current, Learn learn) noexcept {
    auto& [newer, older] = entries_[(return_address ^ return_address >> 11U) % pairs];
    if (newer.return_address == return_address && is_current(newer)) [[likely]]
      return newer;
    if (older.return_address == return_address && is_current(older)) return older;
    older = newer;
    learn(newer);
    return newer;
  }

 private:
  std::array<std::array<Entry, 2>, pairs> entries_{};
};

}  // namespace hf

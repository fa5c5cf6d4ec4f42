// Address space that the recorder holds back, so that it can still record a program running out of it.
#pragma once

#include <sys/mman.h>

#include <atomic>

#include "core/size.hpp"
#include "os/memory.hpp"
#include "runtime/address_map.hpp"

namespace hf::trace {
namespace reserve {

inline constexpr std::size_t reserved_bytes = 4 * MiB;
inline constinit std::atomic<void*> reserved = nullptr;

inline void set_aside() noexcept { reserved = os::map(reserved_bytes, PROT_NONE); }

// True the first time.
inline bool give_up() noexcept {
  void* const start = reserved.exchange(nullptr);
  return start != nullptr && os::call(SYS_munmap, start, reserved_bytes) == 0;
}

inline void* map_table(std::size_t length) noexcept {
  void* const table = os::map_table(length);
  return table == nullptr && give_up() ? os::map_table(length) : table;
}

}  // namespace reserve

template <class Value, class Key = std::uint64_t>
using ReservedMap = AddressMap<Value, Key, reserve::map_table>;

// Of modules and of Python's code.
using IdSet = ReservedMap<bool>;

}  // namespace hf::trace

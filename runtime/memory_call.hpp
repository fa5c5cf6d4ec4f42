// One of the program's calls on memory, whichever way it came in. shim/libc/observe.hpp has the rules for following it.
#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "core/span.hpp"
#include "os/memory.hpp"

namespace hf {

struct MemoryCall {
  enum class Kind : std::uint8_t {
    alter,  // Any call that leaves a setting on pages, and is none of these.
    map,    // Also a rise of the break.
    unmap,
    remap,
    protect,
    advise,
    lock,
    unlock,
    give,  // To a pipe, which goes on reading the very pages.
  };

  Kind kind = Kind::alter;
  bool is_placed = false;  // A map whose caller has asked for an address.
  bool has_key = false;    // A protect that sets a protection key too.
  Span pages{};            // Those that it acts on. For a map, those that it replaces.
  Span target{};           // Where a map or a remap asks to put its pages; after it has succeeded, where they are.
  int protection = 0, flags = 0, advice = 0, descriptor = 0;
  std::uint64_t offset = 0;  // In the file.

  bool gives(int wanted) const noexcept { return kind == Kind::advise && advice == wanted; }

  // Whether the pages will read as zeros, or may.
  bool discards() const noexcept { return gives(MADV_DONTNEED) || gives(os::advice_dont_need_locked); }
  bool purges() const noexcept { return discards() || gives(MADV_FREE); }

  // Whether `pages` go, with whatever was in them.
  bool unmaps() const noexcept { return kind == Kind::unmap || kind == Kind::map; }
};

}  // namespace hf

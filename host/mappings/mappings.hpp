// Huge pages for the memory that the program gets without malloc. These follow its calls, and may be called with any
// of its locks held, and from a signal handler.
#pragma once

#include <cstddef>

#include "host/mappings/table.hpp"
#include "os/memory.hpp"

namespace hf::mappings {

inline bool follows_call() noexcept { return is_on && !os::is_in_own_call; }

// The pages that a call acts on. Empty if the kernel will refuse the address or the length.
inline Span pages_of(const void* address, std::size_t length) noexcept {
  const bool is_valid =
      is_aligned(address, page_bytes) && to_number(address) < everywhere.end && length < everywhere.end;
  return is_valid ? Span::of(address, round_up(length, page_bytes)) : Span{};
}

struct Map {
  void* address;
  std::size_t length;
  int protection, flags, descriptor;
  long offset;
};

// `make` is the call itself. Both return the address, or minus the error.
long map(const Map& call, long (*make)(const Map&) noexcept) noexcept;

// Before the call.
void note_unmap(Span span) noexcept;
void note_advice(Span span, int advice) noexcept;

// After a call that succeeded.
void note_advised(Span span, int advice) noexcept;
void note_protection(Span span, int protection) noexcept;
void note_break(std::uintptr_t old_end, std::uintptr_t new_end) noexcept;

// For this folder. The first needs an Access, and the second must have none.
void note_purge(Span span, State state) noexcept;
void call_helper(std::size_t new_bytes) noexcept;

}  // namespace hf::mappings

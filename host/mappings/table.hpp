// The process's ranges, and the lock on them.
#pragma once

#include <atomic>
#include <cstddef>

#include "host/mappings/ranges.hpp"

namespace hf::mappings {

inline constexpr Span everywhere = {0, std::uintptr_t{1} << 57U};

// Less would gain too little to be worth a thread.
inline constexpr std::size_t min_watched_bytes = 8 * MiB;

// Fixed at start-up.
inline constinit bool is_on = false;

// Whether the helper has anything to look at. It may be read without the lock.
inline constinit std::atomic<bool> needs_watching = false;

// Only with an Access.
inline constinit Ranges ranges;

// The lock, if it can be had soon. Its holder may be this very thread, below a signal handler, or one that a garbage
// collector has stopped. If it cannot, the span that the caller is about to change is left alone from then on.
class [[nodiscard]] Access {
 public:
  explicit Access(Span changing = {}) noexcept;
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
  ~Access();

  explicit operator bool() const noexcept { return is_held_; }

 private:
  bool is_held_;
};

// Mapped and advised for the small mappings to come, and not yet the program's. Only with an Access.
inline constinit Span spare;

// The program is about to do something to this span, which it may believe vacant.
void keep_spare_out_of(Span span) noexcept;

}  // namespace hf::mappings

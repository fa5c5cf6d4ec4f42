// A block or a mapping in a random sequence, and what the log says of it.
//
// Nothing that is logged may depend on an address. So a region is a row of whole pages, which in a block are counted
// from the first boundary, and the log speaks of them by number.
#pragma once

#include "test/calls/doors.hpp"
#include "test/calls/seeded.hpp"

namespace test {

// A line of the log, on standard output. It does not allocate.
[[gnu::format(printf, 1, 2)]] void log_line(const char* format, ...);

// Lets the functions below survive a page that cannot be read or written.
void catch_faults();

struct Region {
  enum class Kind { none, block, mapping };

  char* page(std::size_t number) const { return page_ceiling(start) + number * page_size; }

  // Fills these pages with the letter, up to the first that cannot be written. Returns how many it filled.
  std::size_t write(std::size_t first, std::size_t count, char letter) const;

  // A letter for each of some pages: what it holds, '.' for zeros, or '!' if it cannot be read.
  using Sample = std::array<char, 49>;
  Sample sample(unsigned long seed) const;
  Sample sample_in_a_child(unsigned long seed) const;

  Kind kind = Kind::none;
  char* start = nullptr;
  std::size_t size = 0, pages = 0;
  // The pages of the latest call, which a sample favours.
  std::size_t focus_first = 0, focus_count = 0;

  bool is_changed = false;  // A call has been made on it.
  bool is_divided = false;  // On a part. Whether the kernel later joins the parts again is luck.
  bool may_be_unreadable = false;
  bool may_be_hidden = false;  // From a child.
};

}  // namespace test

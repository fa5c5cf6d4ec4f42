#include "host/density/probe.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "os/peek.hpp"
#include "os/syscall.hpp"

namespace hf::density::probe {
namespace {

constexpr unsigned point_count = 8;
constexpr std::size_t place_bytes = 256;
constexpr char canary = '\xa5';

// Static, since the caller's stack may be small. A thread that finds them taken does without.
constinit std::array<char, point_count * min_page_bytes> page_copies{};
constinit std::atomic_flag page_copies_are_taken;

constexpr bool has(Points points, unsigned point) noexcept { return (points >> point & 1U) != 0; }

// Reads `length` bytes around each point, through the kernel, since the program may have made them unreadable.
Points differing(Layout layout, Points asked, Points with_canary, std::size_t length, char* copies) noexcept {
  std::array<iovec, point_count> places{};
  std::size_t count = 0;
  for (unsigned point = 0; point < point_count; ++point) {
    if (has(asked, point)) places[count++] = {to_pointer(round_down(layout.place(point).start, length)), length};
  }
  const char* const end = copies + os::read_memory({places.data(), count}, copies);
  unsigned found = 0;
  for (unsigned point = 0; point < point_count && copies + length <= end; ++point) {
    if (!has(asked, point)) continue;
    if (*copies != (has(with_canary, point) ? canary : 0) || std::memcmp(copies, copies + 1, length - 1) != 0)
      found |= 1U << point;
    copies += length;
  }
  return static_cast<Points>(found);
}

}  // namespace

std::size_t resident_bytes(Span pages) noexcept { return is_allowed() ? os::resident_bytes(pages) : 0; }

Span Layout::place(unsigned point) const noexcept {
  const std::uint64_t hash = (std::uint64_t{salt} * point_count + point) * 0x9e3779b97f4a7c15;
  const std::size_t slot = ((hash ^ hash >> 29U) * 0xbf58476d1ce4e5b9 >> 32U) % (tuning::point_bytes / place_bytes);
  return Span::of(to_pointer(granule + point * tuning::point_bytes + slot * place_bytes), place_bytes);
}

Points Layout::points_in(Span part) const noexcept {
  if (part.empty()) return 0;
  auto first = static_cast<unsigned>((part.start - granule) / tuning::point_bytes);
  auto end = static_cast<unsigned>((part.end - 1 - granule) / tuning::point_bytes + 1);
  if (place(end - 1).end > part.end) --end;
  if (first < end && place(first).start < part.start) ++first;
  return static_cast<Points>(first < end ? (1U << end) - (1U << first) : 0);
}

Points resident(Layout layout, Points asked) noexcept {
  if (asked == 0) return 0;
  std::array<std::uint8_t, huge_page_bytes / min_page_bytes> pages;  // Filled on success.
  const Span span = Span{layout.place(static_cast<unsigned>(std::countr_zero(asked))).start,
                         layout.place(static_cast<unsigned>(std::bit_width(asked)) - 1).end}
                        .outer(page_bytes);
  if (!is_allowed() || os::call(SYS_mincore, span.start, span.size(), pages.data()) != 0) return asked;
  unsigned found = 0;
  for (unsigned point = 0; point < point_count; ++point) {
    if (has(asked, point)) found |= (pages[(layout.place(point).start - span.start) / page_bytes] & 1U) << point;
  }
  return static_cast<Points>(found);
}

void write_canaries(Layout layout, Points points) noexcept {
  for (unsigned point = 0; point < point_count; ++point) {
    if (has(points, point)) std::memset(layout.place(point).data(), canary, place_bytes);
  }
}

Points written(Layout layout, Points asked, Points with_canary) noexcept {
  if (asked == 0 || !is_allowed()) return 0;
  std::array<char, point_count * place_bytes> copies;  // Filled by the call.
  Points found = differing(layout, asked, with_canary, place_bytes, copies.data());
  const auto zeros = static_cast<Points>(asked & ~found & ~with_canary);
  if (zeros == 0 || page_copies_are_taken.test_and_set(std::memory_order_acquire)) return found;
  found |= differing(layout, zeros, 0, min_page_bytes, page_copies.data());
  page_copies_are_taken.clear(std::memory_order_release);
  return found;
}

void restart_in_child() noexcept { page_copies_are_taken.clear(); }

}  // namespace hf::density::probe

#include "host/page_changes.hpp"

#include <sys/mman.h>

#include <array>

#include "os/memory.hpp"
#include "runtime/page_map.hpp"

namespace hf::page_changes {
namespace {

constexpr std::size_t max_pages_per_granule = huge_page_bytes / min_page_bytes;

struct Change {
  std::atomic<std::uintptr_t> start, end;
};
constinit std::array<Change, 64> latest{};
constinit std::atomic<Time> clock = 0;

std::size_t number_in_granule(std::uintptr_t page) noexcept { return page % huge_page_bytes / page_bytes; }

// The kinds of change, as bits.
using Mark = std::atomic<std::uint8_t>;

void mark(std::uintptr_t page, Kind kind) noexcept {
  auto& slot = page_map::at(to_pointer(page)).changed_pages;
  Mark* own = slot.load(std::memory_order_acquire);
  if (own == nullptr) own = page_map::fill_slot(slot, max_pages_per_granule);
  if (own != nullptr && own[number_in_granule(page)].fetch_or(static_cast<std::uint8_t>(kind)) == 0) ++marks;
}

// Returns the pages from the first to the last that had one of these kinds.
Span unmark(Span pages, std::uint8_t kinds) noexcept {
  Span marked;
  for (std::uintptr_t page = pages.start; page < pages.end && has_marks(); page += page_bytes) {
    if (page_map::use_of(to_pointer(page)) != Granule::Use::medium) break;
    Mark* const own = page_map::at(to_pointer(page)).changed_pages.load(std::memory_order_acquire);
    if (own == nullptr) page = round_down(page, huge_page_bytes) + huge_page_bytes - page_bytes;
    if (own == nullptr || (own[number_in_granule(page)].load(std::memory_order_relaxed) & kinds) == 0) continue;
    const std::uint8_t old = own[number_in_granule(page)].fetch_and(static_cast<std::uint8_t>(~kinds));
    if (old != 0 && (old & ~kinds) == 0) --marks;
    marked = {marked.empty() ? page : marked.start, page + page_bytes};
  }
  return marked;
}

}  // namespace

void note(Span span, Kind kind) noexcept {
  if (span.end <= span.start || span.end > page_map::address_limit) return;
  std::uintptr_t page = round_down(span.start, page_bytes);
  for (; page < span.end && page_map::use_of(to_pointer(page)) == Granule::Use::medium; page += page_bytes)
    mark(page, kind);
  if (page >= span.end) return;
  Change& change = latest[clock++ % latest.size()];
  change.start = page;
  change.end = span.end;
}

void note_undone(Span span, Kind kind) noexcept { unmark(span.outer(page_bytes), static_cast<std::uint8_t>(kind)); }

Time now() noexcept { return clock.load(std::memory_order_relaxed); }

Time long_ago() noexcept { return now() - Time{latest.size()} - 1; }

bool has_changed_since(Time time, Span span) noexcept {
  for (Time each = time; each != clock && clock - time <= latest.size(); ++each) {
    const Change& change = latest[each % latest.size()];
    if (change.start < span.end && span.start < change.end) return true;
  }
  return clock - time > latest.size();
}

bool is_marked(std::uintptr_t address) noexcept {
  const Mark* const own = page_map::at(to_pointer(address)).changed_pages.load(std::memory_order_acquire);
  return own != nullptr && own[number_in_granule(address)] != 0;
}

void undo(Span span) noexcept {
  const Span marked = unmark(span.inner(page_bytes), UINT8_MAX);
  if (!marked.empty()) os::map_afresh(marked.data(), marked.size());
}

}  // namespace hf::page_changes

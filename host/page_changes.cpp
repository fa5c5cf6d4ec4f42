#include "host/page_changes.hpp"

#include <sys/mman.h>

#include <array>

#include "os/memory.hpp"
#include "runtime/page_map.hpp"

namespace hf::page_changes {
namespace {

constexpr std::size_t pages_per_granule = huge_page_bytes / page_bytes;

struct Change {
  std::atomic<std::uintptr_t> start, end;
};
constinit std::array<Change, 64> latest{};
constinit std::atomic<Time> clock = 0;

std::size_t number_in_granule(std::uintptr_t page) noexcept { return page / page_bytes % pages_per_granule; }

void mark(std::uintptr_t page) noexcept {
  auto& slot = page_map::at(to_pointer(page)).changed_pages;
  std::atomic<bool>* flags = slot.load(std::memory_order_acquire);
  if (flags == nullptr) flags = page_map::fill_slot(slot, pages_per_granule);
  if (flags != nullptr && !flags[number_in_granule(page)].exchange(true)) ++marks;
}

bool unmark(std::atomic<bool>& flag) noexcept {
  if (!flag.load(std::memory_order_relaxed) || !flag.exchange(false)) return false;
  --marks;
  return true;
}

}  // namespace

void note(Span span) noexcept {
  if (span.end <= span.start || span.end > page_map::address_limit) return;
  std::uintptr_t page = round_down(span.start, page_bytes);
  for (; page < span.end && page_map::use_of(to_pointer(page)) == Granule::Use::medium; page += page_bytes) mark(page);
  if (page >= span.end) return;
  Change& change = latest[clock++ % latest.size()];
  change.start = page;
  change.end = span.end;
}

Time now() noexcept { return clock.load(std::memory_order_relaxed); }

Time long_ago() noexcept { return now() - Time{latest.size()} - 1; }

bool has_changed_since(Time time, Span span) noexcept {
  for (Time each = time; each != clock && clock - time <= latest.size(); ++each) {
    const Change& change = latest[each % latest.size()];
    if (change.start < span.end && span.start < change.end) return true;
  }
  return clock - time > latest.size();
}

void undo(Span span) noexcept {
  if (!has_marks()) return;
  const Span pages = span.inner(page_bytes);
  Span marked;
  for (std::uintptr_t page = pages.start; page < pages.end; page += page_bytes) {
    std::atomic<bool>* const flags = page_map::at(to_pointer(page)).changed_pages.load(std::memory_order_acquire);
    if (flags == nullptr) page = round_down(page, huge_page_bytes) + huge_page_bytes - page_bytes;
    if (flags != nullptr && unmark(flags[number_in_granule(page)]))
      marked = {marked.empty() ? page : marked.start, page + page_bytes};
  }
  if (!marked.empty()) os::map_afresh(marked.data(), marked.size());
}

}  // namespace hf::page_changes

#include "host/pages/page_changes.hpp"

#include <algorithm>
#include <array>

#include "host/density/charges.hpp"
#include "os/libc.hpp"
#include "os/memory.hpp"
#include "runtime/marks.hpp"

namespace hf::page_changes {
namespace {

using Kind = MemoryCall::Kind;
using Use = Granule::Use;

// A page's mark has a bit for each of these. A program can take the first two back.
using Mark = std::atomic<std::uint8_t>;
constexpr std::uint8_t is_protected = 1, is_locked = 2, is_altered = 4;

bool asks_for_huge_pages(const MemoryCall& call) noexcept {
  return call.gives(MADV_HUGEPAGE) || call.gives(os::advice_collapse);
}

// Such a call leaves nothing behind but the pages' contents.
bool is_harmless(const MemoryCall& call) noexcept {
  constexpr std::array advice = {MADV_WILLNEED, MADV_COLD, MADV_PAGEOUT, os::advice_populate_read,
                                 os::advice_populate_write};
  return call.purges() || (call.kind == Kind::advise && std::ranges::count(advice, call.advice) != 0) ||
         call.kind == Kind::unlock ||
         (call.kind == Kind::protect && call.protection == (PROT_READ | PROT_WRITE) && !call.has_key);
}

// jemalloc's own arenas have only blocks of up to a page, which glibc never cleans either.
bool has_page_marks(Use use) noexcept {
  return use == Use::medium || use == Use::normal_extent || use == Use::huge_extent;
}

Mark& mark_of(Mark* all, std::uintptr_t page) noexcept { return all[page % huge_page_bytes / page_bytes]; }

void mark(Span span, std::uint8_t bit, bool asks_for_huge) noexcept {
  page_map::for_each_in(span, [&](Span pages, Granule& granule) {
    const Use use = granule.use;
    if (!has_page_marks(use) || (asks_for_huge && (heap_may_be_huge || use == Use::huge_extent))) return;
    Mark* all = granule.changed_pages.load(std::memory_order_acquire);
    if (all == nullptr) all = page_map::fill_slot(granule.changed_pages, huge_page_bytes / min_page_bytes);
    for (std::uintptr_t page = pages.start; all != nullptr && page < pages.end; page += page_bytes) {
      // Counted first, so that a jump out of this loop cannot hide a mark.
      ++marked_pages;
      if (mark_of(all, page).fetch_or(bit) != 0) --marked_pages;
    }
  });
}

// Returns the pages from the first to the last that have one of these bits, and gives `visit` the mark of each.
template <class Visit>
Span find_marked(Span span, std::uint8_t bits, Visit visit) noexcept {
  Span marked;
  page_map::for_each_in(has_marks() ? span : Span{}, [&](Span pages, Granule& granule) {
    Mark* const all = granule.changed_pages.load(std::memory_order_acquire);
    for (std::uintptr_t page = pages.start; all != nullptr && page < pages.end; page += page_bytes) {
      if ((mark_of(all, page).load(std::memory_order_relaxed) & bits) == 0) continue;
      visit(mark_of(all, page));
      marked = {marked.empty() ? page : marked.start, page + page_bytes};
    }
  });
  return marked;
}

Span unmark(Span pages, std::uint8_t bits) noexcept {
  return find_marked(pages, bits, [&](Mark& mark) {
    const std::uint8_t old = mark.fetch_and(static_cast<std::uint8_t>(~bits));
    if (old != 0 && (old & ~bits) == 0) --marked_pages;
  });
}

}  // namespace

void note(const MemoryCall& call) noexcept {
  if (is_harmless(call)) return;
  const bool asks_for_huge = asks_for_huge_pages(call);
  const std::uint8_t bit = call.kind == Kind::protect && !call.has_key ? is_protected
                           : call.kind == Kind::lock                   ? is_locked
                                                                       : is_altered;
  const bool replaces_target = call.kind == Kind::remap && (call.flags & MREMAP_FIXED) != 0;
  for (const Span span : {call.pages, replaces_target ? call.target : Span{}}) {
    marks::set(span, asks_for_huge ? marks::programs_huge : marks::changed);
    mark(span, bit, asks_for_huge);
  }
}

void note_done(const MemoryCall& call) noexcept {
  if (call.kind == Kind::map) marks::clear(call.target, marks::advice);
  if (call.gives(MADV_HUGEPAGE)) marks::clear(call.pages, marks::programs_normal);
  if (call.gives(MADV_NOHUGEPAGE)) marks::set(call.pages, marks::programs_normal);
  if (call.kind == Kind::unlock) unmark(call.pages, is_locked);
  if (call.kind == Kind::protect && is_harmless(call)) unmark(call.pages, is_protected);
}

// NumPy asks for huge pages for each array. That is harmless where the pages are meant to be huge anyway.
bool is_changed(Span granules, Backing backing) noexcept {
  return (marks::in(granules) & (marks::changed | (backing == Backing::normal ? marks::programs_huge : 0))) != 0;
}

bool has_marks(Span span) noexcept {
  return !find_marked(span.outer(page_bytes), UINT8_MAX, [](Mark&) {}).empty();
}

bool undo(Span span) noexcept {
  const Span marked = find_marked(span.inner(page_bytes), UINT8_MAX, [](Mark&) {});
  if (marked.empty()) return true;
  // A part of a hugetlb page cannot be replaced, and few calls can change one.
  if (is_hugetlb(page_map::at(marked.data()).backing)) return false;
  density::charges::note_leaving(marked, density::charges::Leaving::discarded);
  if (!os::map_afresh(marked.data(), marked.size())) return false;
  unmark(marked, UINT8_MAX);
  marks::clear(marked.outer(huge_page_bytes), marks::programs_huge | marks::programs_normal | marks::changed);
  density::charges::note_left(marked, density::charges::Split::now);
  page_map::for_each_in(marked, [](Span pages, const Granule& granule) {
    if (granule.backing == Backing::normal) return;
    os::advise(pages.data(), pages.size(), MADV_HUGEPAGE);
    if (granule.use == Use::huge_extent)
      os::advise(pages.outer(huge_page_bytes).data(), huge_page_bytes, os::advice_collapse);
  });
  return true;
}

}  // namespace hf::page_changes

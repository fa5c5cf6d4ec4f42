#include "host/mappings/remap.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <bit>

#include "host/mappings/fresh.hpp"
#include "host/mappings/loans.hpp"
#include "host/mappings/mappings.hpp"
#include "os/libc.hpp"

namespace hf::mappings {
namespace {

// Growth that can never succeed, and is refused for another reason if the span crosses the end of a mapping.
bool is_one_mapping(Span span) noexcept {
  // The kernel puts these bytes on the first stack, at the top of the address space.
  const std::size_t all_addresses = std::bit_ceil(getauxval(AT_RANDOM)) - page_bytes;
  return os::call(SYS_mremap, span.start, span.size(), all_addresses, 0L) != -EFAULT;
}

bool is_in_pieces(Span span) noexcept { return !is_one_mapping(span) && os::is_mapped(span.data(), span.size()); }

// Whether the span would be one mapping without us.
bool is_divided_by_us(Span span) noexcept {
  std::optional<Range> first;
  std::size_t like_bytes = 0;
  bool is_divided = false;
  const auto own_advice = [](const Range& range) { return std::max(range.state, State::left_alone); };
  ranges.for_each(span, [&](const Range& range) {
    if (!first) first = range;
    if (range.protection == first->protection && own_advice(range) == own_advice(*first))
      like_bytes += range.span.size();
    is_divided = is_divided || range.is_divided;
  });
  return is_divided && like_bytes == span.size() && is_in_pieces(span);
}

// The longest end of a span that is one mapping.
Span last_piece(Span span) noexcept {
  std::uintptr_t low = span.start, high = span.end - page_bytes;
  while (low < high) {
    const std::uintptr_t middle = low + round_down((high - low) / 2, page_bytes);
    if (is_one_mapping({middle, span.end})) {
      high = middle;
    } else {
      low = middle + page_bytes;
    }
  }
  return {low, span.end};
}

// With the same offset in a granule, so that huge pages move whole.
long reserve_like(Span span, std::size_t length) noexcept {
  for (const std::size_t slack : {huge_page_bytes, std::size_t{0}}) {
    const std::uintptr_t wide = to_number(os::map(length + slack, PROT_NONE, MAP_NORESERVE));
    if (wide == 0) continue;
    const std::size_t skipped = slack == 0 ? 0 : (span.start - wide) % huge_page_bytes;
    os::call(SYS_munmap, wide, skipped);
    os::call(SYS_munmap, wide + skipped + length, slack - skipped);
    return static_cast<long>(wide + skipped);
  }
  return -ENOMEM;
}

// The last piece goes first: it takes the growth, and so it is the one that the kernel is likely to refuse. Returns the
// error, and leaves in `rest` what has not moved.
long move_pieces(Span& rest, std::size_t growth, int flags, std::uintptr_t target) noexcept {
  for (; !rest.empty(); growth = 0) {
    const Span piece = last_piece(rest);
    const long moved = os::call(SYS_mremap, piece.start, piece.size(), piece.size() + growth, flags | MREMAP_FIXED,
                                target + (piece.start - rest.start));
    if (moved < 0) return moved;
    rest.end = piece.start;
  }
  return 0;
}

// All or nothing. A target that we reserved goes with a failure, but for any pieces that could not return.
long move_in_pieces(Span span, std::size_t growth, int flags, std::uintptr_t target) noexcept {
  os::announce_leaving(span.data(), span.size());
  Span rest = span;
  const long error = move_pieces(rest, growth, flags, target);
  if (error == 0) return static_cast<long>(target);
  Span away = {target + rest.size(), target + span.size()};
  const bool is_reserved = (flags & MREMAP_FIXED) == 0;
  if (is_reserved) os::call(SYS_munmap, target, rest.size());
  if (is_reserved || !away.empty()) os::call(SYS_munmap, away.end, growth);
  if (!away.empty() && ((flags & MREMAP_DONTUNMAP) != 0 || os::map_at(to_pointer(rest.end), away.size(), PROT_NONE)))
    move_pieces(away, 0, MREMAP_MAYMOVE, rest.end);
  return error;
}

long remap_in_pieces(const Remap& call, Span span, std::size_t new_length,
                     long (*make)(const Remap&) noexcept) noexcept {
  const Span kept = {span.start, span.start + std::min(span.size(), new_length)};
  const std::size_t growth = new_length - kept.size();
  if ((call.flags & MREMAP_FIXED) != 0) {
    const long moved = move_in_pieces(kept, growth, call.flags, to_number(call.target));
    if (moved >= 0 && kept.end != span.end) os::unmap(to_pointer(kept.end), span.end - kept.end);
    return moved;
  }
  if ((call.flags & MREMAP_DONTUNMAP) == 0) {
    const long grown = make({to_pointer(span.end - page_bytes), page_bytes, page_bytes + growth, 0, nullptr});
    if (grown >= 0) return static_cast<long>(span.start);
    if (grown != -ENOMEM || (call.flags & MREMAP_MAYMOVE) == 0) return grown;
  }
  const long target = reserve_like(span, new_length);
  return target < 0 ? target : move_in_pieces(span, growth, call.flags, static_cast<std::uintptr_t>(target));
}

// Under a limit there may be no room for a target beside the source. With one advice throughout, the pieces mostly
// join.
long remap_rejoined(const Remap& call, Span span, long (*make)(const Remap&) noexcept) noexcept {
  ranges.for_each(span, [](const Range& range) {
    if (is_advised(range.state)) loans::set_state(range.span, State::plain);
    if (range.state != State::own_huge) os::advise(range.span.data(), range.span.size(), MADV_NOHUGEPAGE);
  });
  const long moved = make(call);
  return moved == -EFAULT ? -ENOMEM : moved;
}

// Anything else gets the kernel's own answer, which does not depend on the pieces.
bool needs_one_mapping(const Remap& call, Span span, std::size_t new_length) noexcept {
  if (!is_aligned(call.address, page_bytes) || span.empty() || new_length == 0 || new_length >= everywhere.end / 1024)
    return false;
  if (call.flags == 0 || call.flags == MREMAP_MAYMOVE) return new_length > span.size();
  if ((call.flags & ~(MREMAP_FIXED | MREMAP_DONTUNMAP)) != MREMAP_MAYMOVE) return false;
  if ((call.flags & MREMAP_DONTUNMAP) != 0 && new_length != span.size()) return false;
  return is_aligned(call.target, page_bytes) &&
         ((call.flags & MREMAP_FIXED) == 0 || (span & Span::of(call.target, new_length)).empty());
}

void note_remapped(Span from, Span to, bool keeps_source) noexcept {
  const Span kept = {from.start, from.start + std::min(from.size(), to.size())};
  std::optional<Range> last = ranges.holding({kept.end - page_bytes, kept.end});
  if (to.start != from.start) {
    ranges.erase(to);
    ranges.for_each(kept, [&](Range range) {
      range.span = {range.span.start - from.start + to.start, range.span.end - from.start + to.start};
      ranges.put(range);
    });
  }
  if (keeps_source) return note_purge(from, State::plain);
  ranges.erase(to.start == from.start ? Span{kept.end, from.end} : from);
  if (!last || to.size() <= from.size()) return;
  // The new part has the advice of the old end, and may be used sparsely.
  last->span = {to.start + from.size(), to.end};
  ranges.put(*last);
  if (last->state >= State::left_alone) return;
  loans::set_state(last->span, State::plain);
  if (last->is_writable()) fresh::welcome(last->span);
}

}  // namespace

long remap(const Remap& call, long (*make)(const Remap&) noexcept) noexcept {
  const Span span = pages_of(call.address, call.length);
  const std::size_t new_length = round_up(call.new_length, page_bytes);
  long result = 0;
  {
    // Held throughout, since another thread may be given the old addresses as soon as they are free.
    const Access access(span);
    const bool needs_one = needs_one_mapping(call, span, new_length);
    // Without the table, the pieces have to be taken for ours.
    if (!access) return needs_one && is_in_pieces(span) ? remap_in_pieces(call, span, new_length, make) : make(call);
    keep_spare_out_of(Span::of(call.address, std::max(span.size(), new_length)));
    if ((call.flags & MREMAP_FIXED) != 0) keep_spare_out_of(pages_of(call.target, new_length));
    fresh::judge_last_if_in(span);
    const bool is_divided = needs_one && is_divided_by_us(span);
    result = is_divided ? remap_in_pieces(call, span, new_length, make) : make(call);
    if (is_divided && result == -ENOMEM && call.flags == MREMAP_MAYMOVE) result = remap_rejoined(call, span, make);
    if (result < 0) return result;
    const Span now = Span::of(to_pointer(static_cast<std::uintptr_t>(result)), new_length);
    if (span.empty()) ranges.erase(now);
    if (!span.empty()) note_remapped(span, now, (call.flags & MREMAP_DONTUNMAP) != 0);
  }
  if (new_length > span.size()) call_helper(new_length - span.size());
  return result;
}

}  // namespace hf::mappings

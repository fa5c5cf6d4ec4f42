#include "host/calls/remap.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <bit>

#include "host/calls/our_advice.hpp"
#include "os/libc.hpp"
#include "os/mapping_list.hpp"
#include "os/memory.hpp"
#include "os/signals.hpp"

namespace hf::remap {
namespace {

// Once the program has set a flag on a mapping that only the long list shows.
constinit std::atomic<os::Compare> compare = os::Compare::protection;

// Growth that can never succeed, and is refused for another reason if the span crosses the end of a mapping.
bool is_one_mapping(Span span) noexcept {
  // The kernel puts these bytes on the first stack, at the top of the address space.
  const std::size_t all_addresses = std::bit_ceil(getauxval(AT_RANDOM)) - page_bytes;
  return os::call(SYS_mremap, span.start, span.size(), all_addresses, 0L) != -EFAULT;
}

// Where the kernel's list cannot be read, it is better that a wrong call works than that a right one fails.
bool is_divided_by_us(Span span) noexcept {
  return host::may_have_our_advice(span) && !is_one_mapping(span) && os::is_mapped(span.data(), span.size()) &&
         os::differ_only_in_page_advice(span, compare).value_or(true);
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
  for (int races = 0; !rest.empty();) {
    const Span piece = last_piece(rest);
    const long moved = os::call(SYS_mremap, piece.start, piece.size(), piece.size() + growth, flags | MREMAP_FIXED,
                                target + (piece.start - rest.start));
    // The background thread may have just divided the piece.
    if (moved == -EFAULT && ++races < 64) continue;
    if (moved < 0) return moved;
    rest.end = piece.start;
    growth = 0;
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

// The kernel only unmaps the rest, which need not be of the same mapping.
Span kept_part(const MemoryCall& call) noexcept {
  return {call.pages.start, call.pages.start + std::min(call.pages.size(), call.target.size())};
}

long remap_in_pieces(const MemoryCall& call) noexcept {
  const Span span = call.pages, kept = kept_part(call);
  const std::size_t growth = call.target.size() - kept.size();
  if ((call.flags & MREMAP_FIXED) != 0) {
    const long moved = move_in_pieces(kept, growth, call.flags, call.target.start);
    if (moved >= 0 && kept.end != span.end) os::unmap(to_pointer(kept.end), span.end - kept.end);
    return moved;
  }
  if ((call.flags & MREMAP_DONTUNMAP) == 0) {
    const int error = os::resize_in_place(to_pointer(span.end - page_bytes), page_bytes, page_bytes + growth);
    if (error == 0) return static_cast<long>(span.start);
    if (error != ENOMEM || (call.flags & MREMAP_MAYMOVE) == 0) return -error;
  }
  const long target = reserve_like(span, call.target.size());
  return target < 0 ? target : move_in_pieces(span, growth, call.flags, static_cast<std::uintptr_t>(target));
}

// Under a limit there may be no room for a target beside the source. With one advice throughout, the pieces mostly
// join.
long remap_rejoined(const MemoryCall& call) noexcept {
  os::advise(call.pages.data(), call.pages.size(), MADV_NOHUGEPAGE);
  void* const moved = os::move_pages_anywhere(call.pages.data(), call.pages.size(), call.target.size());
  return moved != nullptr ? os::to_word(moved) : -ENOMEM;
}

// Anything else gets the kernel's own answer, which does not depend on the pieces.
bool needs_one_mapping(const MemoryCall& call) noexcept {
  const Span span = call.pages, target = call.target;
  if (span.empty() || target.empty() || target.size() >= page_map::address_limit) return false;
  if (call.flags == 0 || call.flags == MREMAP_MAYMOVE) return target.size() > span.size();
  if ((call.flags & ~(MREMAP_FIXED | MREMAP_DONTUNMAP)) != MREMAP_MAYMOVE) return false;
  if ((call.flags & MREMAP_DONTUNMAP) != 0 && target.size() != span.size()) return false;
  return (call.flags & MREMAP_FIXED) == 0 || (span & target).empty();
}

}  // namespace

std::optional<long> in_pieces(const MemoryCall& call) noexcept {
  if (!needs_one_mapping(call) || !is_divided_by_us(kept_part(call))) return std::nullopt;
  // A signal handler must not find the mapping half moved, or jump out and leave it so.
  const os::BlockedSignals blocked;
  const long result = remap_in_pieces(call);
  return result == -ENOMEM && call.flags == MREMAP_MAYMOVE ? remap_rejoined(call) : result;
}

void note(const MemoryCall& call) noexcept {
  using Kind = MemoryCall::Kind;
  constexpr std::array advice = {MADV_RANDOM,    MADV_SEQUENTIAL, MADV_DONTFORK,
                                 MADV_MERGEABLE, MADV_DONTDUMP,   MADV_WIPEONFORK};
  if (call.kind == Kind::lock || call.kind == Kind::alter || call.has_key ||
      (call.kind == Kind::advise && std::ranges::count(advice, call.advice) != 0)) {
    compare.store(os::Compare::all_flags, std::memory_order_relaxed);
  }
}

void note_done(const MemoryCall& call) noexcept {
  const marks::Set old = marks::in(call.pages);
  const bool has_our_advice = host::may_have_our_advice(call.pages);
  if (call.target.start != call.pages.start) marks::clear(call.target, marks::advice);
  marks::set(call.target, (old & marks::advice) | (has_our_advice ? marks::our_advice : 0));
  // The new part may be used sparsely.
  if (has_our_advice && (old & marks::programs_huge) == 0 && call.target.size() > call.pages.size())
    os::advise(call.target.data() + call.pages.size(), call.target.size() - call.pages.size(), MADV_NOHUGEPAGE);
}

}  // namespace hf::remap

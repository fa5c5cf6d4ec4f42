#include "host/medium/chunks.hpp"

#include <utility>
#include "host/common/glibc_thresholds.hpp"
#include "host/medium/granules.hpp"
#include "os/check.hpp"
#include "os/machine.hpp"

namespace hf::medium {
namespace {

std::size_t header_bytes(const Chunks::Order& order) noexcept { return order.is_apart ? 0 : line_bytes; }

// Where in a span the chunk can start, so that its block is aligned.
std::uintptr_t first_start(Span span, const Chunks::Order& order) noexcept {
  return round_up(span.start + header_bytes(order), order.alignment) - header_bytes(order);
}

std::uintptr_t last_start(Span span, const Chunks::Order& order) noexcept {
  return round_down(span.end - order.size + header_bytes(order), order.alignment) - header_bytes(order);
}

// Any span of this size has such a place.
std::size_t room_for(const Chunks::Order& order) noexcept { return order.size + order.alignment - line_bytes; }

}  // namespace

Chunks::Piece Chunks::piece_of(const Chunk& chunk, Span clean) noexcept {
  return {chunk.whole(), clean, chunk.previous_size, chunk.is_last, chunk.surplus_bytes()};
}

// Only one clean part can be remembered.
Chunks::Piece Chunks::join(const Piece& left, const Piece& right) noexcept {
  HF_ASSERT(left.whole.end == right.whole.start);
  Span clean = left.clean.size() > right.clean.size() ? left.clean : right.clean;
  if (left.clean.end == right.clean.start) clean = {left.clean.start, right.clean.end};
  return {{left.whole.start, right.whole.end},
          clean,
          left.previous_size,
          right.is_last,
          left.surplus_bytes + right.surplus_bytes};
}

Bins& Chunks::bins_of(const Chunk& chunk) noexcept {
  return chunk.dirty_bytes() == 0 ? clean_ : chunk.surplus_pages != 0 ? surplus_ : dirty_;
}

Chunks::Piece Chunks::take(Chunk& chunk) noexcept {
  HF_ASSERT(chunk.is_free && chunk.arena == arena_ && (chunk.is_last || chunk.next().previous_size == chunk.size));
  const std::size_t dirty = chunk.dirty_bytes();
  bins_of(chunk).remove(chunk);
  surplus_bytes_ -= chunk.surplus_bytes();
  dirty_bytes_ -= dirty;
  free_bytes_ -= chunk.size;
  return piece_of(chunk, chunk.clean);
}

Chunk& Chunks::write(Span whole, std::size_t previous_size, bool is_last, bool is_apart) noexcept {
  Chunk& chunk = is_apart ? Chunk::in_table_for(whole.start) : Chunk::in_line_at(whole.start);
  chunk.start.store(whole.start, std::memory_order_relaxed);
  chunk.arena = arena_;
  chunk.is_free = false;
  chunk.is_last = is_last;
  chunk.is_new = false;
  chunk.surplus_pages = 0;
  chunk.size = whole.size();
  chunk.set_previous_size(previous_size);
  if (!is_last) chunk.next().set_previous_size(whole.size());
  if (is_last && whole.end == top_end_) top_ = &chunk;
  return chunk;
}

void Chunks::put(const Piece& piece) noexcept {
  Chunk& chunk = write(piece.whole, piece.previous_size, piece.is_last);
  chunk.tag = 0;
  chunk.is_free = true;
  chunk.clean = chunk.block() & piece.clean;
  const std::size_t dirty = chunk.dirty_bytes();
  chunk.set_surplus(std::min(piece.surplus_bytes, dirty));
  bins_of(chunk).add(chunk);
  surplus_bytes_ += chunk.surplus_bytes();
  dirty_bytes_ += dirty;
  free_bytes_ += chunk.size;
}

Chunks::Carved Chunks::cut_out(const Piece& piece, std::uintptr_t start, const Order& order,
                               std::size_t kept_bytes) noexcept {
  const Span lead{piece.whole.start, start}, own{start, start + order.size}, trail{own.end, piece.whole.end};
  HF_ASSERT(start >= piece.whole.start && own.end <= piece.whole.end);
  // A free chunk's header is written after the block.
  const Span untouched = piece.clean.inner(huge_page_bytes) & Span{start, own.end + line_bytes}.outer(huge_page_bytes);
  const std::size_t bytes_below_peak =
      advise_ != nullptr && !untouched.empty() ? advise_(arena_, untouched, order.is_apart) : 0;
  // This comes first, so that the lead finds the right header after it.
  Chunk& chunk =
      write(own, lead.empty() ? piece.previous_size : lead.size(), piece.is_last && trail.empty(), order.is_apart);
  // Which pages of a piece are surplus is not known, so the block is taken to get them first.
  const Span clean = chunk.block() & piece.clean;
  const std::size_t surplus = std::min(piece.surplus_bytes, order.size - kept_bytes - clean.size());
  const std::size_t for_lead = std::min(piece.surplus_bytes - surplus, lead.size() - (lead & piece.clean).size());
  if (!lead.empty()) put({lead, piece.clean, piece.previous_size, false, for_lead});
  if (!trail.empty()) put({trail, piece.clean, own.size(), piece.is_last, piece.surplus_bytes - surplus - for_lead});
  return {&chunk, clean, surplus, untouched, bytes_below_peak};
}

// More than is needed, unless address space may be short.
template <class Map>
[[gnu::noinline]] std::optional<Chunks::Piece> Chunks::map(std::size_t bytes, Map map_granules) noexcept {
  const std::size_t exact = round_up(bytes, huge_page_bytes);
  const std::size_t roomy = machine::check_if_tight() ? exact : round_up(bytes + mapped_bytes_ / 16, huge_page_bytes);
  Span fresh = map_granules(roomy);
  if (fresh.empty() && exact != roomy) fresh = map_granules(exact);
  if (fresh.empty()) return std::nullopt;
  mapped_bytes_ += fresh.size();
  top_end_ = fresh.end;
  return Piece{fresh, fresh, 0, true};
}

std::optional<Chunks::Piece> Chunks::map_at_top(std::size_t bytes) noexcept {
  return map(bytes, [&](std::size_t length) { return granules::map_at(top_end_, length); });
}

std::optional<Chunks::Piece> Chunks::map_more(std::size_t bytes) noexcept {
  if (top_ != nullptr) {
    // A search of the bins can miss it.
    if (top_->is_free && top_->size >= bytes) return take(*top_);
    if (std::optional<Piece> more = map_at_top(bytes - (top_->is_free ? top_->size : 0))) {
      if (top_->is_free) return join(take(*top_), *more);
      top_->is_last = false;
      more->previous_size = top_->size;
      return more;
    }
  }
  return map(bytes, [&](std::size_t length) { return granules::map_anywhere(arena_, length); });
}

// The hole that a block leaves is aligned already, and may be no longer than the next block of its size.
Chunk* Chunks::find_room(const Order& order) const noexcept {
  for (const Bins* const bins : {&dirty_, &surplus_, &clean_}) {
    Chunk* const snug = bins->fit(order.size);
    if (snug == nullptr) continue;
    if (first_start(snug->whole(), order) + order.size <= snug->whole().end) return snug;
    if (Chunk* const roomy = bins->fit(room_for(order))) return roomy;
  }
  return nullptr;
}

Chunks::Carved Chunks::carve(const Order& order) noexcept {
  Chunk* const found = find_room(order);
  const std::optional<Piece> piece = found != nullptr ? take(*found) : map_more(room_for(order));
  if (!piece) return {};
  // From its end only if it is dirtier there.
  const std::size_t dirty_front = piece->clean.start - piece->whole.start;
  const std::size_t dirty_back = piece->whole.end - piece->clean.end;
  const bool is_from_end = !piece->clean.empty() && dirty_front + page_bytes < std::min(order.size, dirty_back);
  return cut_out(*piece, is_from_end ? last_start(piece->whole, order) : first_start(piece->whole, order), order);
}

Chunks::Carved Chunks::grow(Chunk& chunk, const Order& order) noexcept {
  Chunk* const next = !chunk.is_last && chunk.next().is_free ? &chunk.next() : nullptr;
  const std::size_t room = chunk.size + (next != nullptr ? next->size : 0);
  std::optional<Piece> more;
  if (room < order.size && ((next != nullptr ? next : &chunk) != top_ || !(more = map_at_top(order.size - room))))
    return {};
  Piece piece = piece_of(chunk, {});
  const std::size_t own_surplus = std::exchange(piece.surplus_bytes, 0), old_size = chunk.size;
  const bool was_new = chunk.is_new;
  if (next != nullptr) piece = join(piece, take(*next));
  const Carved grown = cut_out(more ? join(piece, *more) : piece, piece.whole.start, order, old_size);
  chunk.set_surplus(own_surplus != 0 ? order.size : 0);
  chunk.is_new = was_new;
  return grown;
}

void Chunks::shrink(Chunk& chunk, std::size_t size, std::size_t surplus_bytes) noexcept {
  const Piece old = piece_of(chunk, {});
  write({old.whole.start, old.whole.start + size}, old.previous_size, false, chunk.is_apart())
      .set_surplus(std::min(old.surplus_bytes, size));
  Chunk& end = write({old.whole.start + size, old.whole.end}, size, old.is_last);
  end.set_surplus(std::max(saturating_minus(old.surplus_bytes, size), surplus_bytes));
  release(end);
}

// Of free space at the end of a mapping.
static bool glibc_would_trim(Span free, Span clean) noexcept {
  return free.size() - (free & clean).size() > glibc::trim_threshold_bytes.load(std::memory_order_relaxed);
}

void Chunks::release(Chunk& chunk, Span clean) noexcept {
  HF_ASSERT(!chunk.is_free && chunk.arena == arena_);
  Piece piece = piece_of(chunk, clean);
  if (!chunk.is_last && chunk.next().is_free) piece = join(piece, take(chunk.next()));
  if (chunk.previous_size != 0 && chunk.previous().is_free) piece = join(take(chunk.previous()), piece);
  if (chunk.is_apart()) chunk.start.store(0, std::memory_order_relaxed);
  if (piece.is_last && glibc_would_trim(piece.whole, piece.clean)) piece.surplus_bytes = piece.whole.size();
  put(piece);
}

Chunks::Taken Chunks::cut_granules(Chunk& chunk, Span granules) noexcept {
  const Piece piece = take(chunk);
  const Span left{piece.whole.start, granules.start}, right{granules.end, piece.whole.end};
  const std::size_t dirty_bytes = granules.size() - (granules & piece.clean).size();
  const std::size_t rest_of_surplus = saturating_minus(piece.surplus_bytes, dirty_bytes);
  Chunk* const before = piece.previous_size != 0 ? &chunk.previous() : nullptr;
  if (&chunk == top_ && right.empty()) {
    top_ = before;
    top_end_ = granules.start;
  }
  if (!left.empty()) {
    // It now ends its mapping, and no later free can join it to the end of the heap.
    put({left, piece.clean, piece.previous_size, true,
         glibc_would_trim(left, piece.clean) ? left.size() : rest_of_surplus});
  } else if (before != nullptr) {
    before->is_last = true;
  }
  if (!right.empty()) {
    put({right, piece.clean, 0, piece.is_last, saturating_minus(rest_of_surplus, left.size())});
  } else if (!piece.is_last) {
    Chunk::at(right.end).previous_size = 0;
  }
  mapped_bytes_ -= granules.size();
  granules::forget(granules);
  return {.granules = granules, .dirty_bytes = dirty_bytes};
}

std::optional<Chunks::Taken> Chunks::take_dirty(std::size_t bytes, Which which) noexcept {
  const auto is_any = [](const Chunk&) { return true; };
  Chunk* chunk = surplus_.find_from_top(page_bytes, is_any);
  if (chunk == nullptr && which == Which::any) chunk = dirty_.find_from_top(page_bytes, is_any);
  if (chunk == nullptr) return std::nullopt;
  const Span granules = chunk->whole().inner(huge_page_bytes);
  if (granules.empty()) {
    const std::size_t dirty = chunk->dirty_bytes();
    take(*chunk);
    chunk->is_free = false;
    chunk->surplus_pages = 0;
    return Taken{.chunk = chunk, .dirty_bytes = dirty};
  }
  if (which == Which::surplus) bytes = std::min(bytes, chunk->surplus_bytes());
  const bool ends_clean = !chunk->clean.empty() && chunk->clean.end >= granules.end;
  const std::uintptr_t dirty_end = ends_clean ? std::min(chunk->clean.start, granules.end) : granules.end;
  const std::uintptr_t start = round_down(saturating_minus(dirty_end, bytes), huge_page_bytes);
  return cut_granules(*chunk, granules & Span{start, granules.end});
}

std::optional<Chunks::Taken> Chunks::take_clean_granules() noexcept {
  const auto granules_of = [](const Chunk& chunk) { return chunk.whole().inner(huge_page_bytes); };
  Chunk* const chunk =
      clean_.find_from_top(huge_page_bytes, [&](const Chunk& each) { return !granules_of(each).empty(); });
  if (chunk == nullptr) return std::nullopt;
  return cut_granules(*chunk, granules_of(*chunk));
}

}  // namespace hf::medium

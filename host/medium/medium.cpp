#include "host/medium/medium.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "host/density/probe.hpp"
#include "host/medium/granules.hpp"
#include "host/pages/foreign.hpp"
#include "host/pages/huge_share.hpp"
#include "host/pages/page_changes.hpp"
#include "host/pages/pages.hpp"
#include "os/machine.hpp"
#include "os/thread_exit.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"

namespace hf::medium {
namespace {

constinit std::array<Arena, 64> all_arenas{};

void leave_arena() noexcept {
  static constinit thread_local bool has_left = false;
  const auto held = hold(Lock::medium);
  if (!std::exchange(has_left, true)) --own_arena->threads;
}

[[gnu::noinline]] Arena& join_arena() noexcept {
  {
    const auto held = hold(Lock::medium);
    const std::size_t count = arena_count;
    own_arena = &*std::ranges::min_element(all_arenas.data(), all_arenas.data() + count, {}, &Arena::threads);
    if (count == 0 || (own_arena->threads != 0 && count < std::min(all_arenas.size(), 8 * machine::cpu_count()))) {
      own_arena = &all_arenas[count];
      own_arena->open(static_cast<std::uint8_t>(count));
      arena_count = count + 1;
    }
    ++own_arena->threads;
  }
  ThreadExit<leave_arena>::watch();
  return *own_arena;
}

Chunks::Order order_for(std::size_t size, std::size_t alignment) noexcept {
  if (size < min_mapped_bytes) return {round_up(size, line_bytes) + line_bytes, std::max(alignment, line_bytes)};
  // The spare bytes let blocks start at different places in their first page. A whole page of them makes a block long.
  const std::size_t spare_bytes = size > max_small_bytes ? page_bytes : alignment < min_page_bytes ? KiB : 0;
  return {
      .size = round_up(size + spare_bytes, page_bytes), .alignment = std::max(alignment, page_bytes), .is_apart = true};
}

// If arrays all started on a page, the elements that a loop uses together would compete for the same sets of each
// cache.
std::size_t next_offset(std::size_t spare_bytes, std::size_t alignment) noexcept {
  static constinit thread_local std::size_t position = 0;
  position = (position + 39 * line_bytes) % min_page_bytes;
  return round_down(position * std::min(spare_bytes, min_page_bytes) / min_page_bytes, std::max(alignment, line_bytes));
}

void* hand_out(Chunk& chunk, std::size_t size, std::size_t alignment) noexcept {
  void* const block = chunk.block().data() + (chunk.is_apart() ? next_offset(chunk.size - size, alignment) : 0);
  chunk.tag = Chunk::tag_for(block);
  return block;
}

Arena::Made obtain(std::size_t size, std::size_t alignment, host::Fill fill) noexcept {
  Arena& arena = own_arena != nullptr ? *own_arena : join_arena();
  const Chunks::Order order = order_for(size, alignment);
  Chunk* const parked = arena.swap_parked(nullptr);
  if (parked != nullptr && parked->size - order.size <= order.size / 16 && parked->is_apart() == order.is_apart &&
      is_aligned(parked->block().data(), alignment)) {
    return {parked};
  }
  const Arena::Made made = arena.allocate(order, fill, parked);
  // A page that smaller blocks shared may still have what the program did to one of them.
  if (page_changes::has_marks() && order.is_apart && made.chunk != nullptr && !page_changes::undo(made.chunk->block()))
      [[unlikely]]
    return obtain(size, alignment, fill);
  return made;
}

Chunk& live_chunk(void* block) noexcept {
  // The line before a granule's first may not be mapped.
  if (!is_aligned(block, line_bytes) || (is_aligned(block, huge_page_bytes) && !is_block(block))) [[unlikely]]
    foreign::refuse_pointer();
  Chunk& chunk = Chunk::of(block);
  if (chunk.tag != Chunk::tag_for(block)) [[unlikely]]
    foreign::refuse_pointer();
  return chunk;
}

// Whether blocks may have to be undone, or measured, as they go.
bool needs_care() noexcept {
  return counts_small_blocks || page_changes::has_marks() || settled::is_used.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void release_with_care(Chunk& chunk) noexcept {
  const Span block = chunk.block();
  if (config.reports() && is_long(chunk)) huge_share::measure_freed_block(block);
  if (settled::let_go({block.start, block.size()})) give_back({block.start, block.size()});
}

bool resizes_in_place(Chunk& chunk, Span old, std::size_t size, std::size_t alignment) noexcept {
  // A copy could not read a guard page, which glibc's way of shrinking does not need to.
  if (chunk.is_apart() && size < min_mapped_bytes && page_changes::has_marks(old)) size = min_mapped_bytes;
  const Chunks::Order order = order_for(size, alignment);
  if (order.is_apart != chunk.is_apart()) return false;
  const Span whole = chunk.whole();
  const std::size_t wanted =
      order.is_apart ? std::max(order.size, round_up(old.start - whole.start + size, page_bytes)) : order.size;
  if (wanted == whole.size()) return true;
  if (wanted < whole.size()) {
    // The next chunk's header would be on a page that is partly the program's, and may be read-only.
    const std::uintptr_t end = whole.start + wanted;
    if (end % page_bytes != 0 && page_changes::has_marks({end, end + 1})) return true;
    if (!page_changes::undo({end, whole.end})) return true;
  }
  return all_arenas[chunk.arena].resize(chunk, wanted);
}

}  // namespace

void* allocate(std::size_t size, std::size_t alignment, host::Fill fill) noexcept {
  const Arena::Made made = obtain(size, alignment, fill);
  if (made.chunk == nullptr) return nullptr;
  if (fill == host::Fill::zeros) {
    const Span block = made.chunk->block(), clean = block & made.clean;
    std::memset(block.data(), 0, clean.start - block.start);
    std::memset(to_pointer(clean.end), 0, block.end - clean.end);
  }
  return hand_out(*made.chunk, size, alignment);
}

void release(void* block) noexcept {
  Chunk* chunk = &live_chunk(block);
  chunk->tag = 0;
  if (needs_care()) [[unlikely]]
    return release_with_care(*chunk);
  Arena& arena = all_arenas[chunk->arena];
  if (arena.may_park(*chunk)) chunk = arena.swap_parked(chunk);
  if (chunk != nullptr) arena.release(*chunk);
}

void give_back(const settled::FreedBlock& block) noexcept {
  Chunk& chunk = Chunk::of(to_pointer(block.start));
  if (page_changes::undo(chunk.block())) all_arenas[chunk.arena].release(chunk);
}

void* resize(void* block, std::size_t size, std::size_t alignment) noexcept {
  Chunk& chunk = live_chunk(block);
  const Span old{to_number(block), chunk.whole().end};
  if (!settled::undo_before_resize(chunk.block().start, chunk.block().size(), size)) return nullptr;
  const std::size_t asked_size = size;
  // One that grows in small steps is given room for the next ones.
  if (size > old.size()) size = std::max(size, old.size() + old.size() / 16);
  if (is_aligned(block, alignment) && (fits(block, size) || resizes_in_place(chunk, old, size, alignment)))
    return block;
  if (grows_into_mapping(block, asked_size)) return nullptr;
  const Arena::Made made = obtain(size, alignment, host::Fill::none);
  if (made.chunk == nullptr) return nullptr;
  void* const moved = hand_out(*made.chunk, size, alignment);
  pages::copy(Span::of(moved, std::min(size, old.size())), block, made.has_canaries ? Span{} : made.clean);
  release(block);
  return moved;
}

bool is_long_and_sparse(const void* block) noexcept {
  if (page_map::use_of(block) != Granule::Use::medium || !is_long(Chunk::of(block))) return false;
  if (page_changes::has_marks() || settled::is_used || machine::is_tight() || !density::probe::is_allowed())
    return false;
  const Span pages = Chunk::of(block).block().inner(page_bytes);
  const Span middle = pages & Span::of(pages.data() + round_down(pages.size() / 4, page_bytes), MiB / 2);
  return density::probe::resident_bytes(middle) < middle.size() / 4;
}

bool grows_into_mapping(const void* block, std::size_t size) noexcept {
  if (page_map::use_of(block) != Granule::Use::medium || !is_long(Chunk::of(block))) return false;
  return (size > std::max(usable_size(block), longest_copy_bytes.load()) && !machine::is_tight()) ||
         is_long_and_sparse(block);
}

bool is_block(const void* address) noexcept {
  const Chunk& chunk = Chunk::of(address);
  return is_aligned(address, line_bytes) &&
         (Chunk::apart_at(round_down(to_number(address), page_bytes)) != nullptr ||
          page_map::use_of(&chunk) == Granule::Use::medium) &&
         chunk.tag == Chunk::tag_for(address);
}

std::span<Arena> arenas() noexcept { return {all_arenas.data(), arena_count.load(std::memory_order_acquire)}; }

void lock_arenas() noexcept {
  for (Arena& arena : arenas()) arena.mutex.lock();
}

void unlock_arenas() noexcept {
  for (Arena& arena : arenas()) arena.mutex.unlock();
}

void restart_in_child() noexcept {
  for (Arena& arena : arenas()) arena.threads = &arena == own_arena ? 1 : 0;
}

}  // namespace hf::medium

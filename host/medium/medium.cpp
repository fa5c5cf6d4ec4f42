#include "host/medium/medium.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "host/bad_pointer.hpp"
#include "host/huge_share.hpp"
#include "host/medium/granules.hpp"
#include "host/page_changes.hpp"
#include "host/pages.hpp"
#include "os/machine.hpp"
#include "os/thread_exit.hpp"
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

std::size_t chunk_size_for(std::size_t size, std::size_t alignment) noexcept {
  if (size < min_mapped_bytes) return round_up(size, line_bytes) + line_bytes;
  if (alignment >= page_bytes) return round_up(size, page_bytes) + line_bytes;
  // Long blocks share no page, since they can be pinned. And arrays whose sizes are powers of two start far apart in a
  // page, or the elements that a loop uses together would compete for the same sets of each cache.
  return round_up(size, line_bytes) + (size > max_small_bytes ? page_bytes + 39 * line_bytes : line_bytes);
}

void* hand_out(Chunk& chunk) noexcept {
  chunk.tag = chunk.live_tag();
  return chunk.block().data();
}

Arena::Made obtain(std::size_t size, std::size_t alignment, density::Contents contents) noexcept {
  Arena& arena = own_arena != nullptr ? *own_arena : join_arena();
  const std::size_t wanted = chunk_size_for(size, alignment);
  Chunk* const parked = arena.swap_parked(nullptr);
  if (parked != nullptr && parked->size - wanted <= wanted / 16 && is_aligned(parked + 1, alignment)) return {parked};
  return arena.allocate({wanted, std::max(alignment, line_bytes)}, contents, parked);
}

void clear(Span dirty, bool prefers_discarding) noexcept {
  const Span pages = prefers_discarding ? dirty.inner(page_bytes) : Span{dirty.end, dirty.end};
  std::memset(dirty.data(), 0, pages.start - dirty.start);
  if (!pages.empty()) granules::discard(pages);
  std::memset(to_pointer(pages.end), 0, dirty.end - pages.end);
}

Chunk& live_chunk(void* block) noexcept {
  Chunk& chunk = Chunk::of(block);
  if (!is_aligned(block, line_bytes) || chunk.tag != chunk.live_tag()) [[unlikely]]
    host::refuse_pointer();
  return chunk;
}

// Whether blocks may have to be undone, or measured, as they go.
bool needs_care() noexcept {
  return counts_small_blocks || page_changes::has_marks() || settled::is_used.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void release_with_care(Chunk& chunk) noexcept {
  const Span block = chunk.block();
  if (counts_small_blocks && is_long(chunk)) huge_share::measure_freed_block(block);
  if (settled::let_go({block.start, block.size()})) give_back({block.start, block.size()});
}

}  // namespace

void* allocate(std::size_t size, std::size_t alignment, host::Fill fill) noexcept {
  const Arena::Made made = obtain(size, alignment, density::Contents{fill == host::Fill::zeros});
  if (made.chunk == nullptr) return nullptr;
  if (fill == host::Fill::zeros) {
    const Span block = made.chunk->block(), clean = block & made.clean;
    clear({block.start, clean.start}, made.prefers_discarding);
    clear({clean.end, block.end}, made.prefers_discarding);
  }
  return hand_out(*made.chunk);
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
  page_changes::undo(chunk.block());
  all_arenas[chunk.arena].release(chunk);
}

void* resize(void* block, std::size_t size, std::size_t alignment) noexcept {
  Chunk& chunk = live_chunk(block);
  const Span old = chunk.block();
  if (!settled::undo_before_resize(old.start, old.size(), size)) return nullptr;
  const std::size_t asked_size = size;
  // One that grows in small steps is given room for the next ones.
  if (size > old.size()) size = std::max(size, old.size() + old.size() / 16);
  if (is_aligned(block, alignment)) {
    const std::size_t wanted = chunk_size_for(size, alignment);
    if (fits(block, size) || wanted == chunk.size) return block;
    if (wanted < chunk.size) {
      // The next chunk's header would be on a page that is partly the program's, and may be read-only.
      if (page_changes::is_marked(chunk.whole().start + wanted)) return block;
      page_changes::undo({chunk.whole().start + wanted, old.end});
    }
    if (all_arenas[chunk.arena].resize(chunk, wanted)) return block;
  }
  if (grows_into_mapping(block, asked_size)) return nullptr;
  note_copy(block);
  const Arena::Made made = obtain(size, alignment, density::Contents::zeros);
  if (made.chunk == nullptr) return nullptr;
  void* const moved = hand_out(*made.chunk);
  pages::copy(Span::of(moved, std::min(size, old.size())), block, made.clean);
  release(block);
  return moved;
}

void note_copy(const void* block) noexcept {
  if (page_map::use_of(block) == Granule::Use::medium && Chunk::of(block).is_on_trial.load(std::memory_order_relaxed))
    all_arenas[Chunk::of(block).arena].end_trial_of(Chunk::of(block));
}

bool is_long_and_sparse(const void* block) noexcept {
  if (page_map::use_of(block) != Granule::Use::medium || !is_long(Chunk::of(block))) return false;
  if (page_changes::has_marks() || settled::is_used || machine::is_tight() || !density::may_probe) return false;
  const Span pages = Chunk::of(block).block().inner(page_bytes);
  const Span middle = pages & Span::of(pages.data() + round_down(pages.size() / 4, page_bytes), MiB / 2);
  return density::kernel.resident_bytes(middle.data(), middle.size()) < middle.size() / 4;
}

bool grows_into_mapping(const void* block, std::size_t size) noexcept {
  if (page_map::use_of(block) != Granule::Use::medium || !is_long(Chunk::of(block))) return false;
  return (size > std::max(usable_size(block), longest_copy_bytes.load()) && !machine::is_tight()) ||
         is_long_and_sparse(block);
}

bool is_block(const void* address) noexcept {
  const Chunk& chunk = Chunk::of(address);
  return is_aligned(address, line_bytes) && page_map::use_of(&chunk) == Granule::Use::medium &&
         chunk.tag == chunk.live_tag();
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

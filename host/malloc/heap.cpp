#include "host/malloc/heap.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "host/background/idle.hpp"
#include "host/background/upkeep.hpp"
#include "host/medium/medium.hpp"
#include "host/pages/foreign.hpp"
#include "host/pages/page_changes.hpp"
#include "host/small/caches.hpp"
#include "os/syscall.hpp"
#include "runtime/config.hpp"
#include "runtime/fast_path_limit.hpp"

namespace hf::heap {
namespace {

// Each huge arena keeps at least one huge page.
constexpr std::size_t arenas_per_kind = 8;

// jemalloc's arena numbers. 0 is its own first arena, and here means "not made yet".
constinit std::array<std::array<std::atomic<unsigned>, arenas_per_kind>, 2> arenas{};

// The hooks are set afterwards, so that the arena's metadata stays on jemalloc's own pages.
unsigned make_arena(Kind kind) noexcept {
  const os::SavedErrno saved;
  const auto arena = jemalloc::get<unsigned>("arenas.create");
  // An extent from the hugetlb pool takes its pages at once.
  const bool may_use_pool = kind == Kind::huge && std::ranges::count(config.page_sources, PageSource::hugetlb) != 0;
  const bool made =
      arena != 0 && jemalloc::set(Text<48>("arena.", arena, ".extent_hooks").c_str(), extents::hooks(kind)) &&
      jemalloc::set(Text<48>("arena.", arena, ".retain_grow_limit").c_str(), may_use_pool ? huge_page_bytes : 32 * MiB);
  return made ? arena : 0;
}

unsigned arena_for_thread(Kind kind) noexcept {
  static constinit std::atomic<std::uint32_t> threads = 0;
  if (this_thread.number == 0) this_thread.number = ++threads;
  std::atomic<unsigned>& slot = arenas[static_cast<std::size_t>(kind)][this_thread.number % arenas_per_kind];
  if (slot.load(std::memory_order_acquire) == 0) {
    unsigned none = 0;
    slot.compare_exchange_strong(none, make_arena(kind));
  }
  return slot.load(std::memory_order_acquire);
}

bool bind_thread() noexcept {
  if (!binds_threads || this_thread.is_bound) return true;
  const unsigned arena = arena_for_thread(usual_kind);
  return this_thread.is_bound = arena != 0 && jemalloc::set("thread.arena", arena);
}

void* allocate_other_kind(std::size_t size, int flags) noexcept {
  const unsigned arena = arena_for_thread(usual_kind == Kind::huge ? Kind::normal : Kind::huge);
  if (arena == 0) return nullptr;
  void* const block = hf_je_mallocx(size, flags | static_cast<int>(MALLOCX_ARENA(arena)) | MALLOCX_TCACHE_NONE);
  fast_path::inspect_on_free(block);
  return hf_je_mark_live(block);
}

void* after_jemalloc(void* block) noexcept {
  if (counts_small_blocks) count_heap_bytes();
  upkeep::after_allocation();
  return block;
}

void* counted(void* block, Kind kind) noexcept {
  if (counts_small_blocks && block != nullptr && kind == Kind::huge) ++this_thread.counters.huge_allocations;
  return block;
}

// False for a block of jemalloc's whose pages cannot be cleaned, and which is therefore never reused.
bool make_ready_for_reuse(void* block, Granule::Use use) noexcept {
  const std::size_t size = hf_je_mark_freed(block);
  if (size == 0) foreign::refuse_pointer();
  if (use == Granule::Use::heap || !page_changes::has_marks()) return true;
  // From this size a block has its pages to itself, although it need not start on one.
  const Span span = Span::of(block, size);
  return page_changes::undo(size >= 32 * KiB && page_bytes == min_page_bytes ? span.outer(page_bytes) : span);
}

bool still_fits(std::size_t size, std::size_t usable) noexcept {
  return size <= usable && size + min_alignment > usable - usable / 8;
}

void* move(void* block, std::size_t usable, std::size_t size, std::size_t alignment) noexcept {
  void* const moved = allocate_unbound(size, alignment, Fill::none);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(size, usable));
  hf_je_free(block);
  return moved;
}

[[gnu::noinline]] void* resize_normal(void* block, Granule::Use use, std::size_t size, std::size_t alignment) noexcept {
  if (use == Granule::Use::medium && size > min_page_bytes) {
    void* const resized = medium::resize(block, size, alignment);
    upkeep::after_allocation(medium::own_arena);
    return resized;
  }
  const std::size_t usable = usable_size(block, use);
  return still_fits(size, usable) && is_aligned(block, alignment) ? block : move(block, usable, size, alignment);
}

}  // namespace

void start_counting() noexcept {
  allocated_offset = to_number(hf_je_allocated_total()) - to_number(&this_thread);
  freed_offset = to_number(hf_je_freed_total()) - to_number(&this_thread);
}

void* allocate_medium(std::size_t size, std::size_t alignment, Fill fill) noexcept {
  void* const block = medium::allocate(std::max<std::size_t>(size, 1), alignment, fill);
  if (counts_small_blocks) count_heap_bytes();
  upkeep::after_allocation(medium::own_arena);
  return block;
}

void* allocate_past_cache(std::size_t size) noexcept {
  if (size > min_page_bytes && !binds_threads) return allocate_medium(size, min_alignment, Fill::none);
  caches::note_miss();
  return after_jemalloc(hf_je_malloc_past_cache(size));
}

void release_past_cache(void* block) noexcept {
  const Granule::Use use = page_map::use_of(block);
  if (use == Granule::Use::medium) {
    medium::release(block);
  } else {
    if (!page_map::is_heap(use)) return foreign::release(block);
    if (!make_ready_for_reuse(block, use)) return;
    caches::note_miss();
    hf_je_free_past_cache(block);
    if (counts_small_blocks) count_heap_bytes();
  }
  upkeep::after_release();
}

void* allocate_with_hooks(Kind kind, std::size_t size, std::size_t alignment, Fill fill) noexcept {
  const int flags =
      (alignment > min_alignment ? MALLOCX_ALIGN(alignment) : 0) | (fill == Fill::zeros ? MALLOCX_ZERO : 0);
  size = std::max<std::size_t>(size, 1);
  if (kind != usual_kind) return counted(after_jemalloc(allocate_other_kind(size, flags)), kind);
  if (!bind_thread()) return nullptr;
  if (flags != 0) return counted(after_jemalloc(hf_je_mark_live(hf_je_mallocx(size, flags))), kind);
  void* const block = hf_je_take_cached(size);
  return counted(block != nullptr ? block : allocate_past_cache(size), kind);
}

void release_other_kind(void* block) noexcept {
  if (!make_ready_for_reuse(block, page_map::use_of(block))) return;
  hf_je_dallocx(block, MALLOCX_TCACHE_NONE);
  if (counts_small_blocks) count_heap_bytes();
}

void* resize(void* block, Kind kind, std::size_t size, std::size_t alignment) noexcept {
  const Granule::Use use = page_map::use_of(block);
  if (size == 0 || !page_map::is_heap(use) || kind_of(use) != kind) return nullptr;
  if (kind == Kind::normal && !binds_threads) return resize_normal(block, use, size, alignment);
  // jemalloc's realloc would reuse changed pages as they are.
  const std::size_t usable = usable_size(block, use);
  if (kind != usual_kind || alignment > min_alignment || page_changes::has_marks(Span::of(block, usable))) {
    // Size classes are geometric, so a block that grows a byte at a time is copied only now and then.
    const bool fits = is_aligned(block, alignment) && hf_je_nallocx(size, MALLOCX_ALIGN(alignment)) == usable;
    return fits ? counted(block, kind) : nullptr;
  }
  return bind_thread() ? counted(after_jemalloc(hf_je_realloc(block, size)), kind) : nullptr;
}

void* resize_unbound(void* block, std::size_t size) noexcept {
  if (const std::size_t usable = hf_je_quick_size(block))
    return still_fits(size, usable) ? block : move(block, usable, size, min_alignment);
  const Granule::Use use = page_map::use_of(block);
  if (use == Granule::Use::medium && medium::fits(block, size)) return block;
  return page_map::is_heap(use) ? resize_normal(block, use, size, min_alignment) : nullptr;
}

std::size_t usable_size(void* block, Granule::Use use) noexcept {
  if (use == Granule::Use::medium) return medium::usable_size(block);
  const std::size_t size = hf_je_live_size(block);
  if (size == 0) foreign::refuse_pointer();
  return size;
}

void purge() noexcept {
  const os::SavedErrno saved;
  jemalloc::run("thread.tcache.flush");
  jemalloc::run(Text<32>("arena.", MALLCTL_ARENAS_ALL, ".purge").c_str());
  idle::purge_all();
}

Usage usage() noexcept {
  jemalloc::set<std::uint64_t>("epoch", 1);
  const auto used = jemalloc::get<std::size_t>("stats.allocated");
  const auto dirty = jemalloc::get<std::size_t>(Text<48>("stats.arenas.", MALLCTL_ARENAS_ALL, ".pdirty").c_str());
  Usage usage{std::max(jemalloc::get<std::size_t>("stats.active"), used) + dirty * min_page_bytes, used};
  for (medium::Arena& arena : medium::arenas()) {
    arena.unpark();
    usage.held_bytes += arena.used_bytes() + arena.idle_bytes();
    usage.used_bytes += arena.used_bytes();
  }
  return usage;
}

}  // namespace hf::heap

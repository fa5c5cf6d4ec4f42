#include "host/small/heap.hpp"

#include <algorithm>
#include <array>
#include <atomic>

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

}  // namespace

void start_counting() noexcept {
  allocated_offset = to_number(jemalloc::get<void*>("thread.allocatedp")) - to_number(&this_thread);
  freed_offset = to_number(jemalloc::get<void*>("thread.deallocatedp")) - to_number(&this_thread);
}

bool bind_thread() noexcept {
  const unsigned arena = arena_for_thread(usual_kind);
  return this_thread.is_bound = arena != 0 && jemalloc::set("thread.arena", arena);
}

void* allocate_other_kind(std::size_t size, int flags) noexcept {
  const unsigned arena = arena_for_thread(usual_kind == Kind::huge ? Kind::normal : Kind::huge);
  if (arena == 0) return nullptr;
  void* const block = hf_je_mallocx(size, flags | static_cast<int>(MALLOCX_ARENA(arena)) | MALLOCX_TCACHE_NONE);
  fast_path::inspect_on_free(block);
  return block;
}

void release_with_care(void* block, Granule::Use use) noexcept {
  kind_of(use) == usual_kind ? hf_je_free(block) : hf_je_dallocx(block, MALLOCX_TCACHE_NONE);
  if (counts_small_blocks) count_heap_bytes();
}

void* resize(void* block, Kind kind, std::size_t size, std::size_t alignment) noexcept {
  const Granule::Use use = page_map::use_of(block);
  if (size == 0 || use == Granule::Use::block || use == Granule::Use::none || kind_of(use) != kind) return nullptr;
  if (kind != usual_kind || alignment > min_alignment) {
    // Size classes are geometric, so a block that grows a byte at a time is copied only now and then.
    const bool fits = is_aligned(block, alignment) &&
                      hf_je_nallocx(size, MALLOCX_ALIGN(alignment)) == hf_je_malloc_usable_size(block);
    return fits ? counted(block, kind) : nullptr;
  }
  if (binds_threads && !this_thread.is_bound && !bind_thread()) return nullptr;
  return counted(hf_je_realloc(block, size), usual_kind);
}

void purge() noexcept {
  const os::SavedErrno saved;
  jemalloc::run("thread.tcache.flush");
  jemalloc::run(Text<32>("arena.", MALLCTL_ARENAS_ALL, ".purge").c_str());
}

Usage usage() noexcept {
  jemalloc::set<std::uint64_t>("epoch", 1);
  const auto used = jemalloc::get<std::size_t>("stats.allocated");
  const auto dirty = jemalloc::get<std::size_t>(Text<48>("stats.arenas.", MALLCTL_ARENAS_ALL, ".pdirty").c_str());
  return {std::max(jemalloc::get<std::size_t>("stats.active"), used) + dirty * page_bytes, used};
}

}  // namespace hf::heap

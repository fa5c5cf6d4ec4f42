#include "host/auto/small_heap.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/locks.hpp"
#include "runtime/page_map.hpp"

namespace hf::small_heap {
namespace {

// Normal pages among huge ones take two kernel mappings, of which a process has a limited number.
constexpr std::size_t max_divided_runs = 1000;

// Guarded by Lock::extents.
constinit std::size_t purged_runs = 0;

bool is_huge_heap(std::uintptr_t address) noexcept {
  const Granule* const granule = page_map::find(to_pointer(address));
  return granule != nullptr && granule->use == Granule::Use::heap && granule->backing == Backing::mixed;
}

void set_pages(void* start, std::size_t length, Backing backing) noexcept {
  if (page_map::mark(start, length, Granule::Use::heap, backing)) {
    os::advise(start, length, backing == Backing::mixed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  }
}

}  // namespace

// Each arena has a huge page that it has only begun. With many arenas, that has to be a small share of each.
void note_region(void* start, std::size_t length, std::size_t arena_bytes, std::size_t arenas) noexcept {
  const std::size_t min_bytes = huge_page_bytes * std::min<std::size_t>(arenas, 10);
  if (may_turn_huge && arena_bytes + MiB / 4 >= min_bytes && machine::thp_enabled())
    set_pages(start, round_down(length, huge_page_bytes), Backing::mixed);
}

void note_purge(void* start, std::size_t length) noexcept {
  if (!may_turn_huge) return;
  const std::uintptr_t end = to_number(start) + length;
  for (std::uintptr_t low = round_down(to_number(start), huge_page_bytes); low < end; low += huge_page_bytes) {
    if (!is_huge_heap(low)) continue;
    const auto held = hold(Lock::extents);
    const bool takes_whole_run = ++purged_runs > max_divided_runs;
    std::uintptr_t high = low + huge_page_bytes;
    while (takes_whole_run && is_huge_heap(low - huge_page_bytes)) low -= huge_page_bytes;
    while ((takes_whole_run || high < end) && is_huge_heap(high)) high += huge_page_bytes;
    set_pages(to_pointer(low), high - low, Backing::normal);
  }
}

}  // namespace hf::small_heap

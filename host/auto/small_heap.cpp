#include "host/auto/small_heap.hpp"

#include <sys/mman.h>

#include <span>

#include "host/auto/density.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/locks.hpp"
#include "runtime/page_map.hpp"

namespace hf::small_heap {
namespace {

// An arena that asks for this much has used about twice as much, so a part-filled huge page is a small share of it.
constexpr std::size_t min_region_bytes = 4 * MiB;

// Normal pages among huge ones take two kernel mappings, of which a process has a limited number.
constexpr std::size_t max_divided_runs = 1000;

// Guarded by Lock::extents. The test is a granule on normal pages, where density shows.
constinit const char* test_granule = nullptr;
constinit std::span<const char> last_region;
constinit bool was_dense = false;
constinit std::size_t total_bytes = 0, total_bytes_at_test = 0, purged_runs = 0;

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

void note_region(char* start, std::size_t length, const density::Probe& memory) noexcept {
  if (!follows_density || length < min_region_bytes - MiB / 2) return;
  const auto held = hold(Lock::extents);
  const bool shows_data = memory.shows_data(last_region.data(), last_region.size());
  if (shows_data || test_granule != nullptr)
    was_dense = shows_data || memory.is_dense(test_granule, huge_page_bytes, density::Contents::unknown);
  length = round_down(length, huge_page_bytes);
  last_region = {start, length};
  total_bytes += length;
  const bool needs_test = !was_dense || (!shows_data && total_bytes > total_bytes_at_test + total_bytes_at_test / 2);
  test_granule = needs_test ? start : nullptr;
  if (needs_test) total_bytes_at_test = total_bytes;
  const std::size_t skipped = needs_test ? huge_page_bytes : 0;
  if (was_dense && length > skipped && machine::thp_enabled())
    set_pages(start + skipped, length - skipped, Backing::mixed);
}

void note_purge(void* start, std::size_t length) noexcept {
  if (!follows_density) return;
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

#include "host/medium/granules.hpp"

#include <sys/mman.h>

#include <cstring>

#include "host/medium/chunk.hpp"
#include "os/memory.hpp"
#include "runtime/page_map.hpp"

namespace hf::medium::granules {
namespace {

constexpr std::size_t slot_bytes = 4 * GiB, gap_above_slots_bytes = 64 * GiB;

Span slot_of(std::size_t arena) noexcept {
  const std::uintptr_t library = round_down(to_number(&page_map::leaves), huge_page_bytes);
  const std::size_t depth = gap_above_slots_bytes + (arena + 1) * slot_bytes;
  return library < 2 * depth ? Span{} : Span{library - depth, library - depth + slot_bytes};
}

// The tables stay when a granule goes, for the next one at that address.
bool add_side_headers(Span granules) noexcept {
  for (std::uintptr_t start = granules.start; start < granules.end; start += huge_page_bytes) {
    Granule* const granule = page_map::find_or_add(to_pointer(start));
    if (granule == nullptr ||
        (granule->side_headers == nullptr &&
         page_map::fill_slot(granule->side_headers, side_headers_in_granule * sizeof(Chunk)) == nullptr)) {
      return false;
    }
  }
  return true;
}

Span enter(void* start, std::size_t length) noexcept {
  if (start == nullptr) return {};
  os::advise(start, length, MADV_NOHUGEPAGE);
  if (add_side_headers(Span::of(start, length)) && page_map::mark(start, length, Granule::Use::medium, Backing::normal))
    return Span::of(start, length);
  os::call(SYS_munmap, start, length);
  return {};
}

}  // namespace

Span map_at(std::uintptr_t address, std::size_t length) noexcept {
  return os::map_at(to_pointer(address), length, PROT_READ | PROT_WRITE) ? enter(to_pointer(address), length) : Span{};
}

Span map_anywhere(std::size_t arena, std::size_t length) noexcept {
  const Span slot = slot_of(arena);
  Span gap{slot.start, slot.start};
  while (gap.size() < length && gap.end < slot.end) {
    const bool is_taken = page_map::use_of(to_pointer(gap.end)) != Granule::Use::none;
    gap.end += huge_page_bytes;
    if (is_taken) gap.start = gap.end;
  }
  const Span mapped = gap.size() == length ? map_at(gap.start, length) : Span{};
  return !mapped.empty() ? mapped : enter(os::map_aligned(length, huge_page_bytes, PROT_READ | PROT_WRITE), length);
}

void forget(Span granules) noexcept {
  static_cast<void>(page_map::mark(granules.data(), granules.size(), Granule::Use::none, Backing::normal));
}

void make_huge(Span granules) noexcept {
  if (!granules.empty() && os::advise(granules.data(), granules.size(), MADV_HUGEPAGE) == 0) note_huge(granules);
}

void note_huge(Span granules) noexcept {
  for (std::uintptr_t start = granules.start; start < granules.end; start += huge_page_bytes)
    page_map::at(to_pointer(start)).backing = Backing::mixed;
}

bool is_huge(std::uintptr_t address) noexcept { return page_map::at(to_pointer(address)).backing == Backing::mixed; }

void make_normal(Span pages) noexcept {
  const Span touched = pages.outer(huge_page_bytes);
  for (char* start = touched.data(); to_number(start) < touched.end; start += huge_page_bytes) {
    if (page_map::at(start).backing.exchange(Backing::normal) == Backing::mixed)
      os::advise(start, huge_page_bytes, MADV_NOHUGEPAGE);
  }
}

void discard(Span pages) noexcept {
  make_normal(pages);
  if (os::advise(pages.data(), pages.size(), MADV_DONTNEED) != 0) std::memset(pages.data(), 0, pages.size());
}

}  // namespace hf::medium::granules

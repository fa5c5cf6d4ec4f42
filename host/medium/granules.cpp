#include "host/medium/granules.hpp"

#include <sys/mman.h>

#include <cstring>

#include "host/density/charges.hpp"
#include "host/density/follower.hpp"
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
  density::follower::forget(granules);
  static_cast<void>(page_map::mark(granules.data(), granules.size(), Granule::Use::none, Backing::normal));
}

void discard(Span pages) noexcept {
  density::charges::note_leaving(pages, density::charges::Leaving::discarded);
  if (os::advise(pages.data(), pages.size(), MADV_DONTNEED) != 0) std::memset(pages.data(), 0, pages.size());
  density::charges::note_left(pages, density::charges::Split::now);
}

}  // namespace hf::medium::granules

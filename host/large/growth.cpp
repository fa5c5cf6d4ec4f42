#include "host/large/growth.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "host/density/charges.hpp"
#include "host/pages/pages.hpp"
#include "os/memory.hpp"

namespace hf::large_blocks {
namespace {

char* grow_in_place(char* start, std::size_t length, const Growth& growth) noexcept {
  const std::size_t extra = growth.length - length;
  if (growth.is_changed || os::resize_in_place(start + length - page_bytes, page_bytes, page_bytes + extra) != 0)
    return nullptr;
  if (!growth.needs_proof || pages::prove_huge(growth.backing, start + length, extra)) return start;
  os::unmap(start + length, extra);
  return nullptr;
}

// The kernel commits only what is added, so an untouched block can outgrow the RAM as it does under glibc.
char* reserve(std::size_t length, const Growth& growth) noexcept {
  void* const target = pages::reserve(growth.length, growth.alignment, PROT_NONE);
  if (target == nullptr) return nullptr;
  pages::advise_size(growth.backing == Backing::thp ? Backing::thp : Backing::normal, target, growth.length);
  char* const added = static_cast<char*>(target) + length;
  const std::size_t extra = growth.length - length;
  if (page_map::find_or_add(target) != nullptr && os::protect(added, extra, PROT_READ | PROT_WRITE) == 0 &&
      (!growth.needs_proof || pages::prove_huge(growth.backing, added, extra))) {
    return static_cast<char*>(target);
  }
  os::unmap(target, growth.length);
  return nullptr;
}

char* grow_by_moving(char* start, std::size_t length, const Growth& growth) noexcept {
  char* const target = reserve(length, growth);
  if (target == nullptr) return nullptr;
  density::charges::move(Span::of(start, length), to_number(target));
  pages::move(start, length, target, growth.needs_proof || growth.is_changed ? length : growth.length);
  return target;
}

// Under a limit, there may be no address space for both sizes at once.
char* grow_where_the_kernel_likes(char* start, std::size_t length, const Growth& growth) noexcept {
  if (growth.needs_proof || growth.alignment > huge_page_bytes) return nullptr;
  // That joins its parts into one mapping again.
  if (growth.backing == Backing::mixed) pages::advise_size(Backing::normal, start, length);
  density::charges::forget(Span::of(start, length));
  // Once the pages have moved there is no way back, so the page map must be able to take them.
  if (!page_map::keep_spare_leaf()) return nullptr;
  const std::size_t wide_length = growth.length + huge_page_bytes;
  const Span wide = Span::of(os::move_pages_anywhere(start, length, wide_length), wide_length);
  if (wide.start == 0) return nullptr;
  const Span kept = Span::of(wide.inner(huge_page_bytes).data(), growth.length);
  // Linux aligns it since 6.7.
  if (kept.start != wide.start) {
    std::memmove(kept.data(), wide.data(), length);
    os::unmap(wide.data(), kept.start - wide.start);
  }
  os::unmap(to_pointer(kept.end), wide.end - kept.end);
  page_map::find_or_add(kept.data());
  return kept.data();
}

}  // namespace

char* grow_mapping(char* start, std::size_t length, const Growth& growth) noexcept {
  for (const auto way : {grow_in_place, grow_by_moving, grow_where_the_kernel_likes}) {
    if (char* const grown = way(start, length, growth)) return grown;
  }
  return nullptr;
}

}  // namespace hf::large_blocks

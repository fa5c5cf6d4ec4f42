// Getting host pages of each kind from the kernel, and proving that they are huge.
#pragma once

#include <cstddef>

#include "core/options.hpp"
#include "core/placement.hpp"
#include "runtime/page_map.hpp"

namespace hf::pages {

constexpr Backing backing_of(PageSource source) noexcept {
  return source == PageSource::thp       ? Backing::thp
         : source == PageSource::hugetlb ? Backing::hugetlb
                                         : Backing::gigantic;
}

// For mmap.
int flags_for(Backing backing) noexcept;

// Address space in whole granules. A range that could hold a larger transparent page starts on one, if there is room.
void* reserve(std::size_t length, std::size_t alignment, int protection) noexcept;

// Fresh zeroed memory, in whole aligned granules. Null if that kind of page cannot be had.
void* map(Backing backing, std::size_t length, std::size_t alignment, Placement placement = {}) noexcept;

// Faults a range in and has the kernel confirm that all of it is huge. May overwrite its contents with zeros.
[[nodiscard]] bool prove_huge(Backing backing, void* start, std::size_t length) noexcept;

// Undoes what a program may have done to a block past libc, as far as that can be asked or undone: guard pages, and
// advice about fork, core dumps and page size. False if it is locked, or cannot be restored.
[[nodiscard]] bool make_like_new(Backing backing, void* start, std::size_t length) noexcept;

// Gives a range the advice that pooled pages of this kind have.
void advise_size(Backing backing, void* start, std::size_t length) noexcept;

// For whole granules. Their pages go at once, and their addresses unless that would take one of too many mappings.
void give_back(void* start, std::size_t length, Backing backing = Backing::normal) noexcept;

// memcpy, which writes no page of zeros over another. The clean part of the target need not be read for that.
void copy(Span target, const void* source, Span clean) noexcept;

// Moves the pages of a private range onto a mapped target, and leaves fresh ones. False if they have to be copied.
[[nodiscard]] bool move_out(void* source, std::size_t length, void* target) noexcept;

// Moves the pages of a private range onto a target that is mapped, if only without access, and copies what cannot
// move. The source is gone afterwards. The last piece is stretched to the end of the target, which keeps a growing
// block in one mapping.
void move(void* source, std::size_t length, void* target, std::size_t target_length) noexcept;

}  // namespace hf::pages

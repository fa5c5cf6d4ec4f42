// jemalloc's hooks return true for failure. Memory that was decommitted has to read as zeros when it comes back.
#include "hooks/host/extents.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/machine.hpp"
#include "hooks/backing/config.hpp"
#include "hooks/backing/locks.hpp"
#include "hooks/backing/pages.hpp"
#include "hooks/host/host_budget.hpp"

namespace hf::extents {
namespace {

// The part of a range that lies in one granule.
struct Part {
  Granule& granule;
  void* granule_start;
  char* start;
  std::size_t length;

  std::uint16_t page_count() const noexcept { return static_cast<std::uint16_t>(length / page_bytes); }
};

// Returns the bytes that were visited before the first failure.
template <class Visit>
std::size_t for_each_part(char* start, std::size_t length, Visit visit) noexcept {
  std::size_t done = 0;
  while (done < length) {
    const std::uintptr_t at = to_number(start + done), base = round_down(at, huge_page_bytes);
    const std::size_t part = std::min(length - done, base + huge_page_bytes - at);
    if (!visit(Part{*block_table::find(start + done), to_pointer(base), start + done, part})) break;
    done += part;
  }
  return done;
}

void* map_extent(Backing backing, std::size_t size, std::size_t alignment) noexcept {
  const std::size_t length = round_up(size, huge_page_bytes);
  const bool is_huge = backing != Backing::normal;
  if (!charge_host(is_huge ? length : size)) return nullptr;
  void* const start = pages::map(backing, length, alignment);
  const auto use = is_huge ? Granule::Use::huge_extent : Granule::Use::normal_extent;
  if (start != nullptr && (!is_huge || pages::prove_huge(backing, start, length)) &&
      block_table::mark(start, length, use, backing)) {
    for_each_part(static_cast<char*>(start), size, [](const Part& part) {
      part.granule.committed_pages = part.page_count();
      return true;
    });
    return start;
  }
  if (start != nullptr) os::unmap(start, length);
  host_budget.refund(is_huge ? length : size);
  return nullptr;
}

// Always committed: if a commit fails, jemalloc asks for more address space, and would do so without end.
template <Kind kind>
void* allocate(extent_hooks_t* /*hooks*/, void* address, std::size_t size, std::size_t alignment, bool* zero,
               bool* commit, unsigned /*arena*/) noexcept {
  if (address != nullptr) return nullptr;
  void* start = kind == Kind::normal ? map_extent(Backing::normal, size, alignment) : nullptr;
  for (const PageSource source : config.page_sources) {
    if (kind != Kind::huge || start != nullptr || (source == PageSource::thp && !machine::thp_enabled())) continue;
    start = map_extent(pages::backing_of(source), size, alignment);
  }
  if (start != nullptr) *zero = *commit = true;
  return start;
}

bool commit_normal(extent_hooks_t* /*hooks*/, void* /*extent*/, std::size_t /*size*/, std::size_t /*offset*/,
                   std::size_t length, unsigned /*arena*/) noexcept {
  return !charge_host(length);
}

bool decommit_normal(extent_hooks_t* /*hooks*/, void* extent, std::size_t /*size*/, std::size_t offset,
                     std::size_t length, unsigned /*arena*/) noexcept {
  if (os::advise(static_cast<char*>(extent) + offset, length, MADV_DONTNEED) != 0) return true;
  host_budget.refund(length);
  return false;
}

// Giving back part of a huge page would split it. So it is proved with its first user, and goes with its last.
bool commit_part(const Part& part) noexcept {
  if (part.granule.committed_pages == 0) {
    if (!machine::thp_enabled() || !charge_host(huge_page_bytes)) return false;
    if (!pages::prove_huge(Backing::thp, part.granule_start, huge_page_bytes)) {
      os::advise(part.granule_start, huge_page_bytes, MADV_DONTNEED);
      host_budget.refund(huge_page_bytes);
      return false;
    }
  }
  part.granule.committed_pages += part.page_count();
  return true;
}

bool decommit_part(const Part& part) noexcept {
  const bool is_last = (part.granule.committed_pages -= part.page_count()) == 0;
  if (is_last) host_budget.refund(huge_page_bytes);
  if (!is_last || os::advise(part.granule_start, huge_page_bytes, MADV_DONTNEED) != 0) {
    std::memset(part.start, 0, part.length);
  }
  return true;
}

bool commit_huge(extent_hooks_t* /*hooks*/, void* extent, std::size_t /*size*/, std::size_t offset, std::size_t length,
                 unsigned /*arena*/) noexcept {
  char* const start = static_cast<char*>(extent) + offset;
  const auto held = hold(Lock::extents);
  const std::size_t done = for_each_part(start, length, commit_part);
  if (done != length) for_each_part(start, done, decommit_part);
  return done != length;
}

bool decommit_huge(extent_hooks_t* /*hooks*/, void* extent, std::size_t /*size*/, std::size_t offset,
                   std::size_t length, unsigned /*arena*/) noexcept {
  char* const start = static_cast<char*>(extent) + offset;
  // A hugetlb page that went back to the pool might be gone at the next touch, which raises SIGBUS.
  const auto is_thp = [](const Part& part) { return part.granule.backing == Backing::thp; };
  if (for_each_part(start, length, is_thp) != length) return true;
  const auto held = hold(Lock::extents);
  for_each_part(start, length, decommit_part);
  return false;
}

template <class... Arguments>
bool allow(Arguments... /*arguments*/) noexcept {
  return false;
}

constinit extent_hooks_t normal_hooks = {
    allocate<Kind::normal>, nullptr, nullptr, commit_normal, decommit_normal, nullptr, nullptr, allow, allow};
constinit extent_hooks_t huge_hooks = {
    allocate<Kind::huge>, nullptr, nullptr, commit_huge, decommit_huge, nullptr, nullptr, allow, allow};

}  // namespace

extent_hooks_t* hooks(Kind kind) noexcept { return kind == Kind::huge ? &huge_hooks : &normal_hooks; }

}  // namespace hf::extents

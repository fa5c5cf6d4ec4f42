// jemalloc's hooks return true for failure. Memory that was decommitted has to read as zeros when it comes back.
#include "host/small/extents.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "host/common/host_limit.hpp"
#include "host/pages/page_pool.hpp"
#include "host/pages/pages.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/config.hpp"
#include "runtime/locks.hpp"

namespace hf::extents {
namespace {

// The part of a range that lies in one granule.
struct Part {
  Granule& granule;
  void* granule_start;
  char* start;
  std::size_t length;

  std::uint16_t page_count() const noexcept { return static_cast<std::uint16_t>(length / min_page_bytes); }
};

// Returns the bytes that were visited before the first failure.
template <class Visit>
std::size_t for_each_part(char* start, std::size_t length, Visit visit) noexcept {
  std::size_t done = 0;
  while (done < length) {
    const std::uintptr_t at = to_number(start + done), base = round_down(at, huge_page_bytes);
    const std::size_t part = std::min(length - done, base + huge_page_bytes - at);
    Granule* const granule = page_map::find(start + done);
    if (granule == nullptr || !visit(Part{*granule, to_pointer(base), start + done, part})) break;
    done += part;
  }
  return done;
}

// When a commit fails, jemalloc asks for more address space and tries that, and would do so without end.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool commit_has_failed = false;

bool commit_normal(extent_hooks_t* /*hooks*/, void* /*extent*/, std::size_t /*size*/, std::size_t /*offset*/,
                   std::size_t length, unsigned /*arena*/) noexcept {
  return commit_has_failed = !charge_host(length);
}

bool decommit_normal(extent_hooks_t* /*hooks*/, void* extent, std::size_t /*size*/, std::size_t offset,
                     std::size_t length, unsigned /*arena*/) noexcept {
  if (os::discard(Span::of(static_cast<char*>(extent) + offset, length)) != 0) return true;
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
  HF_ASSERT(part.granule.committed_pages >= part.page_count());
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
  return commit_has_failed = done != length;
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

// Only hugetlb pages have to be committed at once.
void* map_extent(extent_hooks_t* hooks, Backing backing, std::size_t size, std::size_t alignment,
                 bool& commit) noexcept {
  const std::size_t length = round_up(size, huge_page_bytes);
  void* const start = page_pool::map_or_make_room([&] { return pages::map(backing, length, alignment); });
  if (start == nullptr) return nullptr;
  const auto use = backing == Backing::normal ? Granule::Use::normal_extent : Granule::Use::huge_extent;
  if (page_map::mark(start, length, use, backing)) {
    if (backing == Backing::hugetlb ? charge_host(length) : !commit || !hooks->commit(hooks, start, size, 0, size, 0)) {
      commit = commit || backing == Backing::hugetlb;
      return start;
    }
    static_cast<void>(page_map::mark(start, length, Granule::Use::none, backing));
  }
  commit_has_failed = false;
  os::unmap(start, length);
  return nullptr;
}

template <Kind kind>
void* allocate(extent_hooks_t* hooks, void* address, std::size_t size, std::size_t alignment, bool* zero, bool* commit,
               unsigned /*arena*/) noexcept {
  const bool is_futile = std::exchange(commit_has_failed, false);
  if (address != nullptr) return nullptr;
  void* start =
      kind == Kind::normal && !is_futile ? map_extent(hooks, Backing::normal, size, alignment, *commit) : nullptr;
  for (const PageSource source : config.page_sources) {
    if (kind != Kind::huge || start != nullptr) break;
    if (source == PageSource::gigantic || (source == PageSource::thp && (is_futile || !machine::thp_enabled())))
      continue;
    start = map_extent(hooks, pages::backing_of(source), size, alignment, *commit);
  }
  if (start != nullptr) *zero = *commit;
  return start;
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

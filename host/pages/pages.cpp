#include "host/pages/pages.hpp"

#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "host/common/mapping_count.hpp"
#include "host/common/nodes.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "runtime/granule_set.hpp"
#include "runtime/marks.hpp"

namespace hf::pages {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

// Granules that have no pages and no use, and stay mapped until a neighbour goes: see host/common/mapping_count.hpp. A
// long run of them is worth a hole, or address space would leak.
constinit GranuleSet vacant{};
constexpr std::size_t max_vacant_bytes = GiB;

// Unmapping fails if it would split a mapping when the process has its limit of them.
void unmap_or_discard(void* start, std::size_t length) noexcept {
  mapping_count::note_change();
  if (os::unmap(start, length) != 0) os::advise(start, length, MADV_DONTNEED);
}

// One write faults a whole huge page in. Where there is none it costs only a normal one, so a request that is too large
// fails instead of waking the out-of-memory killer.
void touch_each_granule(char* start, std::size_t length, std::size_t offset) noexcept {
  for (; offset < length; offset += huge_page_bytes) *static_cast<volatile char*>(start + offset) = 0;
}

long page_faults() noexcept {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

bool try_to_prove(char* start, std::size_t length) noexcept {
  touch_each_granule(start, length, 0);
  // Collapsing succeeds only if every page ends up huge, costs nothing where they are, and needs no /proc.
  if (machine::can_collapse()) return os::advise(start, length, os::advice_collapse) == 0;

  // Otherwise a fresh granule is huge if its far end came in with its first byte.
  const long before = page_faults();
  touch_each_granule(start, length, huge_page_bytes - 1);
  return page_faults() == before;
}

// A fork on another thread shares the pages with the child, and our next write splits them. Fresh ones are whole.
bool prove_step(char* start, std::size_t length) noexcept {
  for (int attempt = 0; attempt < 3; ++attempt) {
    if (try_to_prove(start, length)) return true;
    if (os::advise(start, length, MADV_DONTNEED) != 0) break;
  }
  return false;
}

// mremap takes one kernel mapping at a time, and a failing MREMAP_FIXED can leave a hole in the target. So ask first:
// trying to grow in place gives EFAULT exactly when the range spans several.
bool is_one_mapping(char* start, std::size_t length) noexcept {
  const int error = os::resize_in_place(start, length, length + page_bytes);
  if (error == 0) os::unmap(start + length, page_bytes);
  return error != EFAULT;
}

// Most mappings end with a granule.
std::size_t first_mapping_bytes(char* start, std::size_t length) noexcept {
  if (is_one_mapping(start, length)) return length;
  const auto search = [&](std::size_t spans, std::size_t step) {
    std::size_t fits = 0;
    while (spans - fits > step) {
      const std::size_t middle = round_up((fits + spans) / 2 - step / 2, step);
      (is_one_mapping(start, middle) ? fits : spans) = middle;
    }
    return fits;
  };
  const std::size_t rest_of_granule = huge_page_bytes - to_number(start) % huge_page_bytes;
  const std::size_t granules = rest_of_granule == huge_page_bytes ? search(length, huge_page_bytes) : 0;
  return granules != 0 ? granules : search(std::min(length, rest_of_granule + page_bytes), page_bytes);
}

void* map_transparent(Backing backing, std::size_t length, std::size_t alignment) noexcept {
  // After mlockall, a writable mapping would be filled with normal pages before it could be advised.
  const bool is_huge = backing == Backing::thp;
  void* const start = reserve(length, alignment, is_huge ? PROT_NONE : read_write);
  if (start == nullptr) return nullptr;
  // There it starts on normal pages anyway, and advice would take the kernel's lock on all mappings once more.
  if (backing == Backing::mixed && machine::thp_needs_advice()) return start;
  const int error = os::advise(start, length, is_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  if (!is_huge || (error == 0 && os::protect(start, length, read_write) == 0)) return start;
  os::unmap(start, length);
  return nullptr;
}

std::size_t hugetlb_part(Backing backing, std::size_t length) noexcept {
  return backing == Backing::gigantic ? round_down(length, GiB) : backing == Backing::hugetlb ? length : 0;
}

// Not over a reservation: MAP_FIXED can leave a hole when the pool is short, which another thread might be given.
void* map_gigantic(std::size_t length, std::size_t alignment) noexcept {
  const std::size_t front = hugetlb_part(Backing::gigantic, length);
  char* const start = static_cast<char*>(os::map_aligned(length, std::max(alignment, GiB), PROT_NONE));
  if (start == nullptr) return nullptr;
  os::call(SYS_munmap, start, length);
  if (!os::map_at(start, front, read_write, flags_for(Backing::gigantic))) return nullptr;
  if (front != length && !os::map_at(start + front, length - front, read_write))
    return os::unmap(start, front), nullptr;
  os::advise(start + front, length - front, MADV_HUGEPAGE);
  return start;
}

// A cgroup's limit, or a policy that allows only nodes whose pool is empty, lets mmap succeed and kills at the first
// touch. Populating reports it instead, but puts all pages on this thread's node. So that is done unless it is
// needless.
bool secure_hugetlb(Span pages, std::size_t page_size, Placement placement) noexcept {
  if (pages.size() > page_size && numa::is_spread() && numa::is_unrestricted() &&
      machine::hugetlb_limit(page_size) >= max_block_bytes &&
      numa::place(pages, placement.is_chosen() ? placement : Placement{Placement::Kind::local}) == 0) {
    return true;
  }
  const int error = os::advise(pages.data(), pages.size(), os::advice_populate_write);
  return error == 0 || error == EINVAL;
}

}  // namespace

int flags_for(Backing backing) noexcept {
  if (!is_hugetlb(backing)) return 0;
  return static_cast<int>(MAP_HUGETLB | (backing == Backing::gigantic ? MAP_HUGE_1GB : MAP_HUGE_2MB));
}

void* reserve(std::size_t length, std::size_t alignment, int protection) noexcept {
  alignment = std::max(alignment, huge_page_bytes);
  const std::size_t largest = page_table_span_bytes();
  void* const start = alignment < largest && largest <= length ? os::map_aligned(length, largest, protection) : nullptr;
  return start != nullptr ? start : os::map_aligned(length, alignment, protection);
}

void* map(Backing backing, std::size_t length, std::size_t alignment, Placement placement) noexcept {
  void* const start = backing == Backing::gigantic  ? map_gigantic(length, alignment)
                      : backing == Backing::hugetlb ? os::map_aligned(length, std::max(alignment, huge_page_bytes),
                                                                      read_write, flags_for(backing))
                                                    : map_transparent(backing, length, alignment);
  if (start == nullptr) return nullptr;
  mapping_count::note_change();
  nodes::place(Span::of(start, length), placement);
  if (!is_hugetlb(backing) || secure_hugetlb(Span::of(start, hugetlb_part(backing, length)),
                                             backing == Backing::gigantic ? GiB : huge_page_bytes, placement)) {
    return start;
  }
  os::unmap(start, length);
  return nullptr;
}

bool prove_huge(Backing backing, void* start, std::size_t length) noexcept {
  if (backing != Backing::thp && !is_hugetlb(backing)) return false;
  const std::size_t step_bytes = std::max(64 * MiB, page_table_span_bytes());
  for (std::size_t done = hugetlb_part(backing, length); done < length; done += step_bytes) {
    if (!prove_step(static_cast<char*>(start) + done, std::min(step_bytes, length - done))) return false;
  }
  return true;
}

bool make_like_new(Backing backing, void* start, std::size_t length) noexcept {
  if (os::protect(start, length, read_write) != 0 || os::has_locked_pages(start, length)) return false;
  // The program may have mapped a file over its block, and only private anonymous memory takes the first.
  for (const int advice : {MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_DOFORK, MADV_DODUMP}) {
    if (os::advise(start, length, advice) != 0 && backing != Backing::hugetlb) return false;
  }
  os::advise(start, length, os::advice_remove_guards);
  advise_size(backing, start, length);
  return true;
}

void advise_size(Backing backing, void* start, std::size_t length) noexcept {
  if (is_hugetlb(backing)) return;
  os::advise(start, length, backing == Backing::normal ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
}

void copy(Span target, const void* source, Span clean) noexcept {
  const auto source_of = [&](std::uintptr_t address) {
    return static_cast<const char*>(source) + (address - target.start);
  };
  const auto is_zero = [](const char* page) { return *page == 0 && std::memcmp(page, page + 1, page_bytes - 1) == 0; };
  const Span pages = target.size() >= 128 * KiB ? target.inner(page_bytes) : Span{};
  std::uintptr_t done = target.start;
  for (std::uintptr_t page = pages.start; page < pages.end; page += page_bytes) {
    const Span own{page, page + page_bytes};
    if (!is_zero(source_of(page)) || ((own & clean).size() != page_bytes && !is_zero(own.data()))) continue;
    std::memcpy(to_pointer(done), source_of(done), page - done);
    done = page + page_bytes;
  }
  std::memcpy(to_pointer(done), source_of(done), target.end - done);
}

void give_back(void* start, std::size_t length, Backing backing) noexcept {
  const Span own = Span::of(start, length);
  density::charges::forget(own);
  density::budget::note_resident_change();
  Span all = own;
  while (vacant.remove(all.start - huge_page_bytes)) all.start -= huge_page_bytes;
  while (vacant.remove(all.end)) all.end += huge_page_bytes;
  const auto makes_a_hole = [&] {
    return os::is_mapped(all.data() - page_bytes, page_bytes) && os::is_mapped(to_pointer(all.end), page_bytes);
  };
  if (!mapping_count::is_high() || is_hugetlb(backing) || all.size() >= max_vacant_bytes ||
      (marks::in(own)&marks::changed) != 0 || !makes_a_hole()) {
    return unmap_or_discard(all.data(), all.size());
  }
  os::advise(start, length, MADV_DONTNEED);
  for (std::uintptr_t at = all.start; at < all.end; at += huge_page_bytes) vacant.add(at);
}

bool move_out(void* source, std::size_t length, void* target) noexcept {
  if (!is_one_mapping(static_cast<char*>(source), length)) return false;
  mapping_count::note_change();
  const bool has_moved = os::move_pages_out(source, length, target) == 0;
  if (!has_moved && !os::is_mapped(target, length)) os::map_afresh(target, length);
  os::advise(target, length, MADV_NOHUGEPAGE);
  return has_moved;
}

void move(void* source, std::size_t length, void* target, std::size_t target_length) noexcept {
  for (std::size_t done = 0; done < length;) {
    char* const from = static_cast<char*>(source) + done;
    char* const to = static_cast<char*>(target) + done;
    mapping_count::note_change();
    std::size_t piece = first_mapping_bytes(from, length - done);
    const std::size_t new_piece = done + piece == length ? target_length - done : piece;
    if (piece == 0 || os::move_pages(from, piece, to, new_piece) != 0) {
      piece = std::max(piece, page_bytes);
      os::protect(from, piece, PROT_READ);
      os::protect(to, done + piece == length ? target_length - done : piece, read_write);
      copy(Span::of(to, piece), from, {});
      unmap_or_discard(from, piece);
    }
    done += piece;
  }
}

}  // namespace hf::pages

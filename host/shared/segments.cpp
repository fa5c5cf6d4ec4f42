#include "host/shared/segments.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "host/density/probe.hpp"
#include "host/shared/follower.hpp"
#include "host/shared/pages.hpp"
#include "os/arch/instructions.hpp"
#include "os/file.hpp"

namespace hf::shared {
namespace {

using namespace density;

// The last mapping. A race between threads costs one of them its huge pages.
struct Last {
  std::atomic<std::uintptr_t> start;
  std::atomic<std::size_t> size;
  std::atomic<std::uint64_t> offset, cycles;
  std::atomic<bool> is_unknown_to_tables, was_brief;
};
constinit Last last{};

// What its file system has left. Nothing unless that is tmpfs.
std::optional<std::size_t> free_bytes_beside(int descriptor) noexcept {
  struct statfs system {};
  if (os::call(SYS_fstatfs, descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC) return std::nullopt;
  return system.f_blocks == 0 ? unlimited : system.f_bavail * static_cast<std::size_t>(system.f_bsize);
}

// Another thread may take the place meanwhile. The kernel then chooses its own.
std::uintptr_t vacant_address(std::size_t length, std::uint64_t offset) noexcept {
  const std::size_t room = length + huge_page_bytes - page_bytes;
  const long found =
      os::call(SYS_mmap, 0L, room, long{PROT_NONE}, long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE}, -1L, 0L);
  if (found < 0) return 0;
  os::call(SYS_munmap, found, room);
  return static_cast<std::uintptr_t>(found) + (offset - static_cast<std::uintptr_t>(found)) % huge_page_bytes;
}

bool is_aligned(const MemoryCall& call) noexcept { return (call.target.start - call.offset) % huge_page_bytes == 0; }

// The event's offset is the inode, and its advice says whether guesses are barred.
void add_range(const Event& event, Timing /*timing*/) noexcept {
  const MemoryCall& call = event.call;
  const Span granules = call.target.inner(huge_page_bytes);
  ranges.put({.span = granules,
              .owner = Owner::shared,
              .source = event.source,
              .is_left_alone = call.advice != 0,
              .serial = call.offset});
  follower::expect_fill(granules);
}

void bar_guesses(const Event& event, Timing /*timing*/) noexcept {
  ranges.for_each(event.call.pages, [&](Range range) {
    if (range.owner != Owner::shared || (event.call.offset != 0 && range.serial != event.call.offset)) return;
    range.is_left_alone = true;
    ranges.put(range);
  });
}

}  // namespace

Plan plan(const MemoryCall& call, PageRule rule) noexcept {
  const bool is_forced = rule == PageRule::huge_first || rule == PageRule::huge_only;
  if ((rule != PageRule::by_density && !is_forced) || !pages::are_possible()) return {};
  const std::size_t size = call.target.size();
  const bool populates =
      (call.flags & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE && (call.protection & PROT_READ) != 0;
  const bool may_place =
      !call.is_placed && (call.flags & ~(MAP_SHARED_VALIDATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE)) == 0;
  if (last.was_brief.exchange(false) && may_place && !is_forced && !populates && last.size == size &&
      last.offset == call.offset)
    return {.is_brief = true, .address = last.start};
  const bool has_file = (call.flags & MAP_ANONYMOUS) == 0 && call.descriptor >= 0;
  const auto free_bytes = has_file ? free_bytes_beside(call.descriptor) : unlimited;
  struct stat status {};
  // A container's /dev is a tmpfs too.
  if (!free_bytes || (has_file && (os::file_status(call.descriptor, status) != 0 || !S_ISREG(status.st_mode))))
    return {};
  // Others may need the rest of a small file system, and would get SIGBUS for it.
  const bool has_room = *free_bytes >= size + tuning::wide_margin_bytes;
  return {.is_followed = true,
          .has_room = has_room,
          .is_filled = (is_forced && has_room) || (populates && *free_bytes >= size),
          .populates = populates,
          .address = may_place ? vacant_address(size, call.offset) : 0,
          .inode = status.st_ino};
}

void follow(const MemoryCall& call, const Plan& plan) noexcept {
  if (!is_aligned(call)) return;
  MemoryCall facts = call;
  facts.offset = plan.inode;
  facts.advice = plan.has_room && (call.protection & PROT_WRITE) != 0 ? 0 : 1;
  post({add_range, facts, Owner::shared, predictor::of_shared(call.target.size())});
}

void make_huge(const MemoryCall& call, const Plan& plan) noexcept {
  const Span granules = plan.is_followed && is_aligned(call) ? call.target.inner(huge_page_bytes) : Span{};
  const Source source = predictor::of_shared(call.target.size());
  const Span likely = Span::of(granules.data(), std::min(granules.size(), predictor::likely_bytes(source)));
  // What was there may have gone without our seeing it.
  pages::settle(granules);
  if (plan.is_filled) {
    pages::fill(granules);
  } else if (plan.has_room && (call.protection & PROT_WRITE) != 0 && !likely.empty()) {
    pages::guess(likely, source, pages::up);
  }
  if (plan.populates) os::advise(call.target.data(), call.target.size(), os::advice_populate_read);
  last.start = call.target.start;
  last.size = call.target.size();
  last.offset = call.offset;
  last.is_unknown_to_tables = plan.is_brief;
  last.cycles = arch::cycles();
}

bool ends_brief_mapping(const MemoryCall& call) noexcept {
  if (call.kind != MemoryCall::Kind::unmap || call.pages.start != last.start || call.pages.size() != last.size)
    return false;
  last.was_brief = arch::cycles() - last.cycles < tuning::brief_mapping_cycles;
  return last.is_unknown_to_tables.exchange(false);
}

void note_leaving(Span span, Timing timing) noexcept {
  ranges.for_each(span, [&](const Range& range) {
    if (range.owner != Owner::shared) return;
    const Span granules = range.span.outer(huge_page_bytes);
    const std::size_t count = std::max<std::size_t>(granules.size() / huge_page_bytes, 1);
    const std::uintptr_t sampled = granules.start + arch::cycles() / 8 % count * huge_page_bytes;
    const std::size_t unused = pages::settle(granules);
    if (timing == Timing::late || !probe::is_allowed()) return;
    if (!probe::is_dense(granules.size() - unused, granules.size()) ||
        !probe::is_dense(probe::resident_bytes(granule_at(sampled)), huge_page_bytes)) {
      return predictor::note_sparse(range.source);
    }
    predictor::note_dense(range.source, granules.size());
    pages::note_dense(granules.size());
  });
}

void before_hole(Span pages) noexcept { post({bar_guesses, {.pages = pages.outer(huge_page_bytes)}}); }

void before_hole(int descriptor) noexcept {
  if (struct stat status{}; pages::are_possible() && os::file_status(descriptor, status) == 0)
    post({bar_guesses, {.pages = everywhere, .offset = status.st_ino}});
}

// Through a private mapping that is never written, which stands in the way of no seal. The file has to be long enough
// already and its file system to have the room, so that the call itself will do as it would have.
void before_allocation(int descriptor, std::uint64_t offset, std::uint64_t length) noexcept {
  struct stat status {};
  if (length > max_block_bytes || offset > max_block_bytes || !pages::may_collapse() ||
      free_bytes_beside(descriptor) < length || os::file_status(descriptor, status) != 0 ||
      std::cmp_less(status.st_size, offset + length) || status.st_blocks != 0 ||
      (os::call(SYS_fcntl, descriptor, F_GETFL) & O_ACCMODE) != O_RDWR) {
    return;
  }
  const Span part = Span{offset, offset + length}.inner(huge_page_bytes);
  const long view = part.empty() ? -1
                                 : os::call(SYS_mmap, vacant_address(part.size(), 0), part.size(), long{PROT_READ},
                                            long{MAP_PRIVATE}, long{descriptor}, part.start);
  if (view < 0) return;
  const Span granules = Span::of(to_pointer(static_cast<std::uintptr_t>(view)), part.size());
  os::advise(granules.data(), granules.size(), MADV_DONTFORK);
  if (granules.start % huge_page_bytes == 0) pages::fill(granules);
  os::call(SYS_munmap, view, part.size());
}

}  // namespace hf::shared

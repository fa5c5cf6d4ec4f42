#include "shim/libc/describe.hpp"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/uio.h>

#include <atomic>
#include <climits>
#include <cstring>

#include "os/libc.hpp"
#include "os/sandbox.hpp"

namespace hf {
namespace {

using Kind = MemoryCall::Kind;

constexpr std::uintptr_t address_space_bytes = std::uintptr_t{1} << 57U;

// The pages that some bytes touch.
Span pages_around(std::uintptr_t address, std::size_t length) noexcept {
  const bool is_valid = address < address_space_bytes && length < address_space_bytes;
  return is_valid ? Span{address, address + length}.outer(page_bytes) : Span{};
}

// Most calls insist on the start of a page.
Span pages_from(std::uintptr_t address, std::size_t length) noexcept {
  return address % page_bytes == 0 ? pages_around(address, length) : Span{};
}

// The program may have passed a bad pointer, for which it is owed EFAULT.
template <class Value>
std::optional<Value> read_argument(std::uintptr_t address) noexcept {
  Value value{};
  if (!os::is_readable(address) || !os::is_readable(address + sizeof value - 1)) return std::nullopt;
  std::memcpy(&value, to_pointer(address), sizeof value);
  return value;
}

std::optional<MemoryCall> describe_map(const SystemCall& call) noexcept {
  const int flags = call.integer(3);
  const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
  const Span target = pages_from(replaces ? call.word(0) : round_down(call.word(0), page_bytes), call.word(1));
  if (target.empty() || call.word(5) % page_bytes != 0) return std::nullopt;
  return MemoryCall{.kind = Kind::map,
                    .is_placed = call.word(0) != 0,
                    .pages = replaces ? target : Span{},
                    .target = target,
                    .protection = call.integer(2),
                    .flags = flags,
                    .descriptor = call.integer(4),
                    .offset = call.word(5)};
}

// Without these flags the caller has passed no target.
std::optional<MemoryCall> describe_remap(const SystemCall& call) noexcept {
  const int flags = call.integer(3);
  const Span target = pages_from((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? call.word(4) : 0, call.word(2));
  if (target.empty() || call.word(0) % page_bytes != 0) return std::nullopt;
  return MemoryCall{
      .kind = Kind::remap, .pages = pages_from(call.word(0), call.word(1)), .target = target, .flags = flags};
}

// shmdt is given no size. A segment that finds no room here stays in our tables until its place is mapped again.
struct Attached {
  std::atomic<std::uintptr_t> start;
  std::atomic<std::size_t> size;
};
constinit std::array<Attached, 256> attached{};

std::optional<MemoryCall> describe_attach(const SystemCall& call) noexcept {
  shmid_ds segment{};
  const bool replaces = (call.integer(2) & SHM_REMAP) != 0;
  if ((!replaces && os::sandbox::is_filtered()) || os::call(SYS_shmctl, call.integer(0), IPC_STAT, &segment) != 0)
    return std::nullopt;
  const Span pages = pages_from(round_down(call.word(1), page_bytes), segment.shm_segsz);
  return MemoryCall{.kind = Kind::map,
                    .is_placed = call.word(1) != 0 || replaces,
                    .pages = replaces ? pages : Span{},
                    .target = pages,
                    .protection = PROT_READ | ((call.integer(2) & SHM_RDONLY) != 0 ? 0 : PROT_WRITE) |
                                  ((call.integer(2) & SHM_EXEC) != 0 ? PROT_EXEC : 0),
                    .flags = MAP_SHARED | (replaces ? MAP_FIXED : 0),
                    .descriptor = -1};
}

Span detached_pages(std::uintptr_t start) noexcept {
  for (Attached& each : start != 0 ? attached : std::span<Attached>()) {
    const std::size_t size = each.size;
    if (std::uintptr_t expected = start; each.start.compare_exchange_strong(expected, 0)) return {start, start + size};
  }
  return {};
}

std::optional<MemoryCall> if_any(const MemoryCall& call) noexcept {
  return call.pages.empty() ? std::nullopt : std::optional(call);
}

}  // namespace

std::optional<MemoryCall> describe(const SystemCall& call) noexcept {
  constexpr int name_mapping = 0x53564d41;
  const Span pages = pages_from(call.word(0), call.word(1));
  switch (call.number) {
    case SYS_mmap:
      return describe_map(call);
    case SYS_mremap:
      return describe_remap(call);
    case SYS_shmat:
      return describe_attach(call);
    case SYS_shmdt:
      return if_any({.kind = Kind::unmap, .pages = detached_pages(call.word(0))});
    case SYS_munmap:
      return if_any({.kind = Kind::unmap, .pages = pages});
    case SYS_mprotect:
      return if_any({.kind = Kind::protect, .pages = pages, .protection = call.integer(2)});
    case SYS_pkey_mprotect:
      return if_any(
          {.kind = Kind::protect, .has_key = call.integer(3) != -1, .pages = pages, .protection = call.integer(2)});
    case SYS_madvise:
      return if_any({.kind = Kind::advise, .pages = pages, .advice = call.integer(2)});
    case SYS_mlock:
    case SYS_mlock2:
      return if_any({.kind = Kind::lock, .pages = pages_around(call.word(0), call.word(1))});
    case SYS_munlock:
      return if_any({.kind = Kind::unlock, .pages = pages_around(call.word(0), call.word(1))});
    case SYS_mbind:
    case SYS_mseal:
    case SYS_set_mempolicy_home_node:
      return if_any({.pages = pages});
    case SYS_prctl:
      return if_any({.pages = call.integer(0) == name_mapping ? pages_from(call.word(2), call.word(3)) : Span{}});
    case SYS_ioctl: {
      const auto range = registers_for_faults(call) ? read_argument<uffdio_range>(call.word(2)) : std::nullopt;
      return if_any({.pages = range ? pages_from(range->start, range->len) : Span{}});
    }
    default:
      return std::nullopt;
  }
}

void note_attached(Span pages) noexcept {
  detached_pages(pages.start);
  for (Attached& each : attached) {
    if (std::uintptr_t vacant = 0; each.start.compare_exchange_strong(vacant, pages.start))
      return void(each.size = pages.size());
  }
}

// The second may be about another process, which costs only the reuse of some pages here.
void describe_each(const SystemCall& call, void (*visit)(const MemoryCall&) noexcept) noexcept {
  if (call.number != SYS_vmsplice && call.number != SYS_process_madvise) return;
  for (std::size_t i = 0; i < std::min<std::size_t>(call.word(2), IOV_MAX); ++i) {
    const auto range = read_argument<iovec>(call.word(1) + i * sizeof(iovec));
    if (!range) return;
    const Span pages = pages_around(to_number(range->iov_base), range->iov_len);
    visit({.kind = call.number == SYS_vmsplice ? Kind::give : Kind::advise, .pages = pages, .advice = call.integer(3)});
  }
}

bool registers_for_faults(const SystemCall& call) noexcept {
  return call.number == SYS_ioctl && static_cast<unsigned>(call.integer(1)) == UFFDIO_REGISTER;
}

// The second way is that of /dev/userfaultfd.
bool opens_userfaultfd(const SystemCall& call) noexcept {
  return call.number == SYS_userfaultfd || (call.number == SYS_ioctl && call.integer(1) == _IO(UFFDIO, 0));
}

}  // namespace hf

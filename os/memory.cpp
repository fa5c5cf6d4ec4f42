#include "os/memory.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "core/size.hpp"
#include "os/libc.hpp"
#include "os/loader.hpp"
#include "os/mutex.hpp"

namespace hf::os {
namespace {

constinit loader::Next<decltype(madvise)> next_madvise("madvise");
constinit loader::Next<decltype(munmap)> next_munmap("munmap");

template <class Call>
int error_of(long number, void* address, Call succeeded) noexcept {
  const SavedErrno saved;
  const PassingCall own(PassingCall::Whose::ours, number, to_number(address));
  return succeeded() ? 0 : errno;
}

// Just below the slots of the medium heap. Nothing is reserved, and the kernel takes another place if one here is
// taken.
Span zone_apart() noexcept {
  constexpr std::size_t depth_bytes = 384 * GiB, zone_bytes = 32 * GiB;
  const std::uintptr_t library = round_down(to_number(&next_munmap), huge_page_bytes);
  return library < 2 * depth_bytes ? Span{} : Span::of(to_pointer(library - depth_bytes), zone_bytes);
}

}  // namespace

[[gnu::constructor(101)]] void read_page_size() noexcept {
#ifdef __aarch64__
  page_bytes = getauxval(AT_PAGESZ);
#endif
}

void* map(std::size_t length, int protection, int extra_flags) noexcept {
  const long flags = MAP_PRIVATE | MAP_ANONYMOUS | extra_flags;
  const long address = call(SYS_mmap, nullptr, length, long{protection}, flags, -1L, 0L);
  return address < 0 ? nullptr : to_pointer(static_cast<std::uintptr_t>(address));
}

void* map_aligned(std::size_t length, std::size_t alignment, int protection, int extra_flags) noexcept {
  // Often aligned already: below an aligned neighbour, and for whole huge pages since Linux 6.7.
  void* const exact = map(length, protection, extra_flags);
  if (exact == nullptr || is_aligned(exact, alignment)) return exact;
  call(SYS_munmap, exact, length);

  const std::uintptr_t wide = to_number(map(length + alignment, protection, extra_flags));
  if (wide == 0) return nullptr;
  // The highest fit, which lets it merge with the mapping above.
  const std::uintptr_t start = round_down(wide + alignment, alignment);
  call(SYS_munmap, wide, start - wide);
  if (start != wide + alignment) call(SYS_munmap, start + length, wide + alignment - start);
  return to_pointer(start);
}

bool map_at(void* address, std::size_t length, int protection, int extra_flags) noexcept {
  const long mapped = call(SYS_mmap, address, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | extra_flags, -1, 0);
  if (mapped >= 0 && mapped != to_word(address)) call(SYS_munmap, mapped, length);
  return mapped == to_word(address);
}

bool map_afresh(void* address, std::size_t length) noexcept {
  advise(address, length, MADV_DONTNEED);
  if (call(SYS_mmap, address, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) < 0)
    return false;
  advise(address, length, MADV_NOHUGEPAGE);
  return true;
}

void* place_apart(std::size_t length) noexcept {
  static constinit std::atomic<std::size_t> used_bytes = 0;
  const Span zone = zone_apart();
  return zone.empty() ? nullptr : zone.data() + used_bytes.fetch_add(round_up(length, page_bytes)) % zone.size();
}

bool is_placed_apart(std::uintptr_t address) noexcept { return address - zone_apart().start < zone_apart().size(); }

void* map_table(std::size_t length) noexcept {
  const long table = call(SYS_mmap, place_apart(length), length, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L);
  if (table < 0) return nullptr;
  call(SYS_madvise, table, length, MADV_NOHUGEPAGE);
  if (unlocks_tables) call(SYS_munlock, table, length);
  return to_pointer(static_cast<std::uintptr_t>(table));
}

// On anonymous memory msync does nothing but look.
bool is_mapped(void* address, std::size_t length) noexcept {
  return call(SYS_msync, address, length, MS_ASYNC) != -ENOMEM;
}

bool has_locked_pages(void* address, std::size_t length) noexcept {
  return call(SYS_msync, address, length, MS_ASYNC | MS_INVALIDATE) == -EBUSY;
}

int unmap(void* address, std::size_t length) noexcept {
  if (is_bare_thread) return static_cast<int>(-call(SYS_munmap, address, length));
  return error_of(SYS_munmap, address, [&] { return munmap(address, length) == 0; });
}

int advise(void* address, std::size_t length, int advice) noexcept {
  const bool drops_pages = advice == MADV_DONTNEED || advice == MADV_FREE;
  if (!drops_pages || is_bare_thread) return static_cast<int>(-call(SYS_madvise, address, length, advice));
  return error_of(SYS_madvise, address, [&] { return next_madvise.get()(address, length, advice) == 0; });
}

int discard(Span span) noexcept {
  const Span pages = span.inner(page_bytes).empty() ? Span{span.end, span.end} : span.inner(page_bytes);
  if (const int error = pages.empty() ? 0 : advise(pages.data(), pages.size(), MADV_DONTNEED)) return error;
  std::memset(span.data(), 0, pages.start - span.start);
  std::memset(to_pointer(pages.end), 0, span.end - pages.end);
  return 0;
}

bool knows_advice(int advice) noexcept { return call(SYS_madvise, nullptr, 0L, advice) == 0; }

void find_libc_functions() noexcept {
  loader::own_code.set(reinterpret_cast<const void*>(&find_libc_functions));
  next_madvise.get();
  next_munmap.get();
}

bool is_unmapping_watched() noexcept {
  static constinit std::atomic<void* const*> slot = nullptr;
  if (slot == nullptr) slot = loader::own_import("munmap");
  if (slot == nullptr) return true;
  const void* const function = *slot;
  return !arch::is_plain_wrapper(
      loader::own_code.contains(function) ? reinterpret_cast<const void*>(next_munmap.get()) : function, SYS_munmap);
}

int protect(void* address, std::size_t length, int protection) noexcept {
  return static_cast<int>(-call(SYS_mprotect, address, length, long{protection}));
}

int resize_in_place(void* address, std::size_t length, std::size_t new_length) noexcept {
  return error_of(SYS_mremap, address, [&] { return mremap(address, length, new_length, 0) != MAP_FAILED; });
}

void announce_leaving(void* address, std::size_t length) noexcept { resize_in_place(address, length, length); }

// Past libc, since some hooks on mremap lose its fifth argument.
int move_pages(void* address, std::size_t length, void* target, std::size_t new_length) noexcept {
  announce_leaving(address, length);
  const long moved = call(SYS_mremap, address, length, new_length, MREMAP_MAYMOVE | MREMAP_FIXED, target);
  return moved < 0 ? static_cast<int>(-moved) : 0;
}

int move_pages_out(void* address, std::size_t length, void* target) noexcept {
  announce_leaving(address, length);
  const long moved =
      call(SYS_mremap, address, length, length, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, target);
  return moved < 0 ? static_cast<int>(-moved) : 0;
}

void* move_pages_anywhere(void* address, std::size_t length, std::size_t new_length) noexcept {
  void* moved = nullptr;
  const auto move = [&] { return (moved = mremap(address, length, new_length, MREMAP_MAYMOVE)) != MAP_FAILED; };
  return error_of(SYS_mremap, address, move) == 0 ? moved : nullptr;
}

}  // namespace hf::os

// libc's functions for calls on memory.
#include <sys/uio.h>

#include <cstdarg>

#include "shim/libc/describe.hpp"
#include "shim/libc/next.hpp"
#include "shim/libc/observe.hpp"

extern "C" void* __sbrk(std::intptr_t change) noexcept;

namespace hf {
namespace {

// libc keeps its own copy of the break, so these two cannot go to the kernel by themselves.
long by_sbrk(const SystemCall& call) {
  auto* const function = next::sbrk.get_if_found();
  const long old_end = os::to_word(function != nullptr ? function(call.arguments[0]) : __sbrk(call.arguments[0]));
  return old_end == -1 ? -errno : old_end;
}

long by_brk(const SystemCall& call) { return next::brk.get()(to_pointer(call.word(0))) == 0 ? 0 : -errno; }

long move_break(std::uintptr_t old_end, std::uintptr_t new_end, const SystemCall& call, Make make) {
  const Span pages = {round_up(std::min(old_end, new_end), page_bytes),
                      round_up(std::max(old_end, new_end), page_bytes)};
  // The kernel refuses to move it below its start, and brk may then say nothing.
  static constinit std::atomic<std::uintptr_t> lowest = UINTPTR_MAX;
  if (old_end < lowest) lowest = old_end;
  if (pages.start >= pages.end || new_end < lowest) return make(call);
  if (new_end < old_end) return observe({.kind = MemoryCall::Kind::unmap, .pages = pages}, call, make);
  return observe({.kind = MemoryCall::Kind::map,
                  .is_placed = true,
                  .target = pages,
                  .protection = PROT_READ | PROT_WRITE,
                  .flags = MAP_PRIVATE | MAP_ANONYMOUS},
                 call, make);
}

}  // namespace
}  // namespace hf

using namespace hf;

// These two are exported by shim/arch/.
extern "C" {

[[gnu::used]] int hugefirst_munmap(void* address, std::size_t length) noexcept {
  return as_libc_result(observe({SYS_munmap, address, length}, by_libc<next::munmap>));
}

[[gnu::used]] void* hugefirst_mremap(void* address, std::size_t length, std::size_t new_length, int flags,
                                     void* target) noexcept {
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) target = nullptr;
  return as_libc_result<void*>(
      observe({SYS_mremap, address, length, new_length, flags, target}, by_libc<next::mremap, long>));
}

}  // extern "C"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* address, std::size_t length, int protection, int flags, int descriptor, off_t offset) noexcept {
  return as_libc_result<void*>(
      observe({SYS_mmap, address, length, protection, flags, descriptor, offset}, by_libc<next::mmap, long>));
}

void* mmap64(void* address, std::size_t length, int protection, int flags, int descriptor, off64_t offset) noexcept {
  return mmap(address, length, protection, flags, descriptor, offset);
}

int mprotect(void* address, std::size_t length, int protection) noexcept {
  return as_libc_result(observe({SYS_mprotect, address, length, protection}, by_libc<next::mprotect>));
}

int pkey_mprotect(void* address, std::size_t length, int protection, int key) noexcept {
  return as_libc_result(observe({SYS_pkey_mprotect, address, length, protection, key}, by_libc<next::pkey_mprotect>));
}

int madvise(void* address, std::size_t length, int advice) noexcept {
  return as_libc_result(observe({SYS_madvise, address, length, advice}, by_libc<next::madvise>));
}

// As glibc's, this ignores the advice that would discard pages, and gives the kernel any other.
int posix_madvise(void* address, std::size_t length, int advice) noexcept {
  if (advice == POSIX_MADV_DONTNEED) return 0;
  return static_cast<int>(-observe({SYS_madvise, address, length, advice}, by_kernel));
}

int mlock(const void* address, std::size_t length) noexcept {
  return as_libc_result(observe({SYS_mlock, address, length}, by_libc<next::mlock>));
}

int mlock2(const void* address, std::size_t length, unsigned flags) noexcept {
  return as_libc_result(observe({SYS_mlock2, address, length, flags}, by_libc<next::mlock2>));
}

int munlock(const void* address, std::size_t length) noexcept {
  return as_libc_result(observe({SYS_munlock, address, length}, by_libc<next::munlock>));
}

int mlockall(int flags) noexcept { return as_libc_result(observe({SYS_mlockall, flags}, by_libc<next::mlockall>)); }

void* shmat(int segment, const void* address, int flags) noexcept {
  return as_libc_result<void*>(observe({SYS_shmat, segment, address, flags}, by_libc<next::shmat, long>));
}

int shmdt(const void* address) noexcept { return as_libc_result(observe({SYS_shmdt, address}, by_libc<next::shmdt>)); }

int fallocate(int descriptor, int mode, off_t offset, off_t length) {
  before_fallocate(descriptor, mode, static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(length));
  return next::fallocate.get()(descriptor, mode, offset, length);
}

int posix_fallocate(int descriptor, off_t offset, off_t length) {
  before_fallocate(descriptor, 0, static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(length));
  return next::posix_fallocate.get()(descriptor, offset, length);
}

int fallocate64(int descriptor, int mode, off64_t offset, off64_t length) {
  return fallocate(descriptor, mode, offset, length);
}
int posix_fallocate64(int descriptor, off64_t offset, off64_t length) {
  return posix_fallocate(descriptor, offset, length);
}

ssize_t vmsplice(int descriptor, const iovec* ranges, std::size_t count, unsigned flags) {
  return as_libc_result<long>(observe({SYS_vmsplice, descriptor, ranges, count, flags}, by_libc<next::vmsplice, long>));
}

// Only newer releases of glibc have these two.
ssize_t process_madvise(int process, const iovec* ranges, std::size_t count, int advice, unsigned flags) noexcept {
  return as_libc_result<long>(observe({SYS_process_madvise, process, ranges, count, advice, flags}, by_kernel));
}

int mseal(void* address, std::size_t length, unsigned long flags) noexcept {
  return as_libc_result(observe({SYS_mseal, address, length, flags}, by_kernel));
}

int ioctl(int descriptor, unsigned long request, ...) noexcept {
  std::va_list list;
  va_start(list, request);
  const SystemCall call(SYS_ioctl, descriptor, request, va_arg(list, long));
  va_end(list);
  const bool is_watched = registers_for_faults(call) || opens_userfaultfd(call);
  if (auto* const function = next::ioctl.get_if_found(); function != nullptr && !is_watched)
    return function(descriptor, request, call.arguments[2]);
  return as_libc_result(observe(call, by_libc<next::ioctl>));
}

void* sbrk(std::intptr_t change) noexcept {
  const std::uintptr_t old_end = to_number(__sbrk(0));
  return as_libc_result<void*>(
      move_break(old_end, old_end + static_cast<std::uintptr_t>(change), {SYS_brk, change}, by_sbrk));
}

int brk(void* end) noexcept {
  return as_libc_result(move_break(to_number(__sbrk(0)), to_number(end), {SYS_brk, end}, by_brk));
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

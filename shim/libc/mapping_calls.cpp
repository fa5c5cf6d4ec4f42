// Calls that make, move and end the program's own mappings.
#include "shim/libc/mapping_calls.hpp"

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "host/allocator.hpp"
#include "host/mappings/fresh.hpp"
#include "host/mappings/mappings.hpp"
#include "host/mappings/remap.hpp"
#include "host/mappings/static_data.hpp"
#include "host/nodes.hpp"
#include "host/page_changes.hpp"
#include "os/libc.hpp"
#include "os/memory.hpp"
#include "runtime/config.hpp"
#include "runtime/resident_peak.hpp"
#include "shim/confinement.hpp"
#include "shim/libc/pass_on.hpp"
#include "shim/libc/traced_mappings.hpp"

extern "C" void* __sbrk(std::intptr_t change) noexcept;

namespace hf {
namespace {

using mappings::follows_call;
using mappings::Map;
using mappings::pages_of;
using mappings::Remap;

constinit loader::Next<decltype(mmap)> next_mmap("mmap");
constinit loader::Next<decltype(munmap)> next_munmap("munmap");
constinit loader::Next<decltype(mremap)> next_mremap("mremap");
constinit loader::Next<decltype(sbrk)> next_sbrk("sbrk");
constinit loader::Next<decltype(brk)> next_brk("brk");

long syscall_before_start(long number, long first, long second, long third, long fourth, long fifth,
                          long sixth) noexcept {
  return as_libc_result<long>(os::call(number, first, second, third, fourth, fifth, sixth));
}

long as_kernel_result(void* address) noexcept { return address == MAP_FAILED ? -errno : os::to_word(address); }

// A hook behind us may end in syscall(), and the call must not be followed twice.
long map_by_libc(const Map& call) noexcept {
  const os::OwnCall own;
  return as_kernel_result(pass_on(next_mmap, SYS_mmap, call.address, call.length, call.protection, call.flags,
                                  call.descriptor, call.offset));
}

long remap_by_libc(const Remap& call) noexcept {
  const os::OwnCall own;
  return as_kernel_result(
      pass_on(next_mremap, SYS_mremap, call.address, call.length, call.new_length, call.flags, call.target));
}

long map_by_kernel(const Map& call) noexcept {
  return os::call(SYS_mmap, call.address, call.length, call.protection, call.flags, call.descriptor, call.offset);
}

long remap_by_kernel(const Remap& call) noexcept {
  return os::call(SYS_mremap, call.address, call.length, call.new_length, call.flags, call.target);
}

// Our own blocks have been counted already.
void note_resident_change(std::int64_t bytes) noexcept {
  if (!os::is_in_own_call) resident_peak::note_change(bytes);
}

long follow_map(const Map& call, long (*make)(const Map&) noexcept) noexcept {
  note_resident_change(static_cast<std::int64_t>(call.length));
  return traced::map(call, [&] { return follows_call() ? mappings::map(call, make) : make(call); });
}

long follow_remap(Remap call, long (*make)(const Remap&) noexcept) noexcept {
  // Without these flags the caller passed none.
  if ((call.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) call.target = nullptr;
  return traced::remap(call, [&] { return follows_call() ? mappings::remap(call, make) : make(call); });
}

void follow_unmap(Span span) noexcept {
  note_resident_change(static_cast<std::int64_t>(0 - span.size()));
  traced::unmap(span);
  if (follows_call()) mappings::note_unmap(span);
}

void follow_break(std::uintptr_t old_end, std::uintptr_t new_end) noexcept {
  traced::move_break(old_end, new_end);
  if (follows_call()) mappings::note_break(old_end, new_end);
}

void* next_definition(void* /*handle*/, const char* name) noexcept {
  void* const found = loader::symbol(RTLD_DEFAULT, name);
  return loader::own_code.contains(found) ? loader::symbol(RTLD_NEXT, name) : found;
}

}  // namespace

// Where shim/arch/ sends every other system call.
extern "C" {
[[gnu::used]] constinit auto* hugefirst_next_syscall = syscall_before_start;
}

void find_mapping_calls() noexcept {
  hugefirst_next_syscall = reinterpret_cast<decltype(hugefirst_next_syscall)>(loader::symbol(RTLD_NEXT, "syscall"));
  [](auto&... functions) { (functions.get(), ...); }(next_mmap, next_munmap, next_mremap, next_sbrk, next_brk);
}

void* dlsym_for_patchers(const char* name) noexcept {
  constexpr std::array<std::string_view, 7> names = {"mmap", "mmap64", "munmap", "mremap", "madvise", "brk", "sbrk"};
  return std::ranges::count(names, name) != 0 ? reinterpret_cast<void*>(next_definition) : nullptr;
}

}  // namespace hf

using namespace hf;

// These three are exported by shim/arch/.
extern "C" {

[[gnu::used]] int hugefirst_munmap(void* address, std::size_t length) noexcept {
  follow_unmap(pages_of(address, length));
  const os::OwnCall own;
  return pass_on(next_munmap, SYS_munmap, address, length);
}

[[gnu::used]] void* hugefirst_mremap(void* address, std::size_t length, std::size_t new_length, int flags,
                                     void* target) noexcept {
  const int error = errno;
  const long result = follow_remap({address, length, new_length, flags, target}, remap_by_libc);
  errno = error;
  return as_libc_result<void*>(result);
}

// For the calls that shim/arch/ picks out, with the number last. Allocators and hooks map so, to get past other hooks.
[[gnu::used]] long hugefirst_watched_syscall(void* address, std::size_t length, long third, long fourth, long fifth,
                                             long sixth, int number) noexcept {
  const auto narrow = [](long word) { return static_cast<int>(word); };
  const auto by_kernel = [&] { return os::call(number, address, length, third, fourth, fifth, sixth); };
  if (number == SYS_userfaultfd) mappings::fresh::stop_packing();
  if (number == SYS_seccomp && to_number(address) <= SECCOMP_SET_MODE_FILTER && third != 0) note_confinement();
  if (number == SYS_mmap) {
    return as_libc_result<long>(
        follow_map({address, length, narrow(third), narrow(fourth), narrow(fifth), sixth}, map_by_kernel));
  }
  if (number == SYS_mremap) {
    return as_libc_result<long>(follow_remap({address, length, static_cast<std::size_t>(third), narrow(fourth),
                                              to_pointer(static_cast<std::uintptr_t>(fifth))},
                                             remap_by_kernel));
  }
  const Span span = pages_of(address, length);
  if (number == SYS_mbind && has_started) {
    page_changes::note(span, page_changes::Kind::other);
    nodes::adapt_binding(span, third, sixth);
  }
  if (number == SYS_munmap) follow_unmap(span);
  if (number == SYS_madvise) traced::advise(narrow(third));
  if (!follows_call()) return as_libc_result<long>(by_kernel());
  if (number == SYS_madvise) mappings::note_advice(span, narrow(third));
  const long result = by_kernel();
  if (number == SYS_madvise && result == 0) mappings::note_advised(span, narrow(third));
  if (number == SYS_mprotect && result == 0) mappings::note_protection(span, narrow(third));
  return as_libc_result<long>(result);
}

}  // extern "C"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* address, std::size_t length, int protection, int flags, int descriptor, off_t offset) noexcept {
  if ((flags & MAP_FIXED) != 0) page_changes::note(Span::of(address, length), page_changes::Kind::other);
  if ((flags & MAP_ANONYMOUS) != 0 && (protection & PROT_WRITE) != 0 && has_started)
    host::make_room_for_mapping(length);
  const Map call{address, length, protection, flags, descriptor, offset};
  return as_libc_result<void*>(follow_map(call, map_by_libc));
}

void* mmap64(void* address, std::size_t length, int protection, int flags, int descriptor, off64_t offset) noexcept {
  return mmap(address, length, protection, flags, descriptor, offset);
}

int dlclose(void* handle) noexcept {
  static constinit loader::Next<int(void*)> next("dlclose");
  ++loader::closings;
  const int result = next.get()(handle);
  ++loader::closings;
  if (follows_call()) mappings::note_static_data();
  return result;
}

void* sbrk(std::intptr_t change) noexcept {
  if (change < 0) traced::advise(MADV_DONTNEED);
  auto* const next = next_sbrk.get_if_found();
  void* const old_end = next != nullptr ? next(change) : __sbrk(change);
  if (os::to_word(old_end) != -1)
    follow_break(to_number(old_end), to_number(old_end) + static_cast<std::uintptr_t>(change));
  return old_end;
}

int brk(void* end) noexcept {
  void* const old_end = __sbrk(0);
  if (end < old_end) traced::advise(MADV_DONTNEED);
  const int result = next_brk.get()(end);
  if (result == 0) follow_break(to_number(old_end), to_number(__sbrk(0)));
  return result;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

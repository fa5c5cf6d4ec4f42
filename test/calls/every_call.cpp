#include "test/calls/every_call.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/prctl.h>

#include "test/calls/watch.hpp"

namespace test {
namespace {

template <class Action>
bool on_a_mapping(const Door& door, std::size_t size, Action action) {
  char* const start = door.map(nullptr, size);
  if (start == MAP_FAILED) return false;
  const bool is_right = action(start);
  return door.unmap(start, size) == 0 && is_right;
}

bool map_small(const Door& door) {
  return on_a_mapping(door, 64 * KiB, [](char* start) { return ++*start == 1; });
}

bool map_large(const Door& door) {
  return on_a_mapping(door, 16 * MiB, [](char*) { return true; });
}

bool map_over(const Door& door) {
  return on_a_mapping(door, 4 * MiB, [&](char* start) {
    return door.map(start + MiB, 2 * MiB, read_write, anonymous | MAP_FIXED) == start + MiB;
  });
}

bool grow_and_shrink(const Door& door) {
  char* const start = door.map(nullptr, 6 * MiB);
  char* const grown = start == MAP_FAILED ? start : door.remap(start, 6 * MiB, 12 * MiB, MREMAP_MAYMOVE);
  return grown != MAP_FAILED && door.remap(grown, 12 * MiB, MiB, 0) == grown && door.unmap(grown, MiB) == 0;
}

bool protect_a_part(const Door& door) {
  return on_a_mapping(door, 4 * MiB, [&](char* start) {
    // Not every machine has protection keys.
    door.protect_by_key(start, MiB, PROT_NONE, -1);
    return door.protect(start, MiB, PROT_READ) == 0 && door.protect(start, 4 * MiB, read_write) == 0;
  });
}

bool advise_a_part(const Door& door) {
  return on_a_mapping(door, 4 * MiB, [&](char* start) {
    // Nor has every kernel transparent huge pages.
    door.advise(start, MiB, MADV_NOHUGEPAGE);
    *start = 1;
    return door.advise(start, MiB, MADV_DONTFORK) == 0 && door.advise(start, 4 * MiB, MADV_DONTNEED) == 0 &&
           *start == 0;
  });
}

bool lock_a_page(const Door& door) {
  return on_a_mapping(door, 64 * KiB, [&](char* start) {
    // The limit on locked memory may refuse these.
    door.lock_on_fault(start, page_size);
    door.lock(start, page_size);
    return door.unlock(start, page_size) == 0;
  });
}

bool fail_to_map(const Door& door) {
  return door.map(nullptr, 0) == MAP_FAILED && errno == EINVAL && door.unmap(reinterpret_cast<void*>(1), 1) == -1 &&
         errno == EINVAL;
}

bool name_the_thread(const Door& door) {
  return (door.is_libc ? prctl(PR_SET_NAME, "worker") : syscall(SYS_prctl, PR_SET_NAME, "worker")) == 0;
}

// A container's filter may refuse unshare and setns.
bool leave_a_namespace(const Door& door) {
  const bool has_left = (door.is_libc ? unshare(CLONE_FS) : syscall(SYS_unshare, CLONE_FS)) == 0 || errno == EPERM;
  return has_left && (door.is_libc ? setns(-1, 0) : syscall(SYS_setns, -1, 0)) == -1;
}

bool look_up(const Door&) { return dlsym(RTLD_DEFAULT, "getpid") != nullptr && dlsym(RTLD_NEXT, "mmap") != nullptr; }

bool move_the_break(const Door& door) {
  char* const end = static_cast<char*>(sbrk(0));
  if (door.is_libc) return sbrk(4 * MiB) == end && brk(end) == 0;
  return reinterpret_cast<char*>(syscall(SYS_brk, end + 4 * MiB)) == end + 4 * MiB &&
         reinterpret_cast<char*>(syscall(SYS_brk, end)) == end;
}

bool keep_the_ids(const Door& door) {
  if (!door.is_libc) return syscall(SYS_setresuid, -1, geteuid(), -1) == 0 && syscall(SYS_setgid, getgid()) == 0;
  return seteuid(geteuid()) == 0 && setresgid(getgid(), getegid(), getegid()) == 0;
}

// Only a privileged process may lock all that it has mapped.
bool lock_everything(const Door& door) {
  constexpr int flags = MCL_CURRENT | MCL_ONFAULT;
  door.is_libc ? mlockall(flags) : syscall(SYS_mlockall, flags);
  return (door.is_libc ? munlockall() : syscall(SYS_munlockall)) == 0;
}

constexpr Call intercepted_calls[] = {{"a small mmap", Needs::nothing, map_small},
                                      {"a large mmap", Needs::nothing, map_large},
                                      {"mmap with MAP_FIXED", Needs::nothing, map_over},
                                      {"a failing mmap", Needs::nothing, fail_to_map},
                                      {"mremap", Needs::nothing, grow_and_shrink},
                                      {"mprotect", Needs::nothing, protect_a_part},
                                      {"madvise", Needs::nothing, advise_a_part},
                                      {"mlock", Needs::nothing, lock_a_page},
                                      {"prctl", Needs::nothing, name_the_thread},
                                      {"unshare and setns", Needs::nothing, leave_a_namespace},
                                      {"dlsym", Needs::loader, look_up},
                                      {"brk and sbrk", Needs::one_caller, move_the_break},
                                      {"a change of IDs", Needs::one_caller, keep_the_ids},
                                      {"mlockall", Needs::idle_threads, lock_everything}};

}  // namespace

std::span<const Call> every_call() { return intercepted_calls; }

void make_watched(const Call& call, const Door& door) {
  begin_step(call.name, door.name);
  if (!call.make(door)) fail_step("gives a wrong answer");
}

void use_the_heaps() {
  for (const std::size_t size : {24UL, 3000UL, 70 * KiB, 700 * KiB, 3 * MiB, 20 * MiB}) {
    char* const block = touch(static_cast<char*>(malloc(size)), std::min(size, MiB));
    free(opaque(realloc(block, size + size / 2)));
  }
}

}  // namespace test

#include "test/calls/page_changes.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/uio.h>

#include <algorithm>

namespace test {
namespace {

int witness_file, witness_segment, witness_pipe[2];
char *file_view, *segment_view;

bool holds_only_a(const char* text, std::size_t size) {
  return std::all_of(text, text + size, [](char letter) { return letter == 'A'; });
}

template <int protection>
bool protect_page(const Door& door, char* page) {
  return door.protect(page, page_size, protection) == 0;
}

template <int advice>
bool advise_page(const Door& door, char* page) {
  return door.advise(page, page_size, advice) == 0;
}

bool give_a_key(const Door& door, char* page) {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key >= 0 && door.protect_by_key(page, page_size, read_write, key) == 0;
}

bool lock_page(const Door& door, char* page) { return door.lock(page, page_size) == 0; }
bool lock_page_on_fault(const Door& door, char* page) { return door.lock_on_fault(page, page_size) == 0; }
bool unmap_page(const Door& door, char* page) { return door.unmap(page, page_size) == 0; }
bool seal_page(const Door&, char* page) { return syscall(mseal_call, page, page_size, 0L) == 0; }

bool move_page_away(const Door& door, char* page) {
  static char* const target = door.map(nullptr, page_size, PROT_NONE);
  return door.remap(page, page_size, page_size, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target;
}

bool map_file_over(const Door& door, char* page) {
  return door.map(page, page_size, read_write, MAP_SHARED | MAP_FIXED, witness_file) == page;
}

bool move_file_over(const Door& door, char* page) {
  char* const view = door.map(nullptr, page_size, read_write, MAP_SHARED, witness_file);
  return door.remap(view, page_size, page_size, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page;
}

bool attach_segment_over(const Door& door, char* page) {
  return page == (door.is_libc ? shmat(witness_segment, page, SHM_REMAP)
                               : reinterpret_cast<void*>(syscall(SYS_shmat, witness_segment, page, SHM_REMAP)));
}

bool give_to_pipe(const Door& door, char* page) {
  const iovec part{std::memset(page, 'A', page_size), page_size};
  return (door.is_libc ? vmsplice(witness_pipe[1], &part, 1, SPLICE_F_GIFT)
                       : syscall(SYS_vmsplice, witness_pipe[1], &part, 1L, SPLICE_F_GIFT)) > 0;
}

bool register_for_faults(const Door& door, char* page) {
  static const int faults = [] {
    constexpr int user_mode_only = 1;
    const int descriptor = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | user_mode_only));
    uffdio_api api{UFFD_API, 0, 0};
    return ioctl(descriptor, UFFDIO_API, &api) == 0 ? descriptor : -1;
  }();
  uffdio_register request{{reinterpret_cast<std::uintptr_t>(page), page_size}, UFFDIO_REGISTER_MODE_MISSING, 0};
  return (door.is_libc ? ioctl(faults, UFFDIO_REGISTER, &request)
                       : syscall(SYS_ioctl, faults, UFFDIO_REGISTER, &request)) == 0;
}

bool interleave_page(const Door&, char* page) {
  const unsigned long first_node = 1;
  return syscall(SYS_mbind, page, page_size, MPOL_INTERLEAVE, &first_node, 2L, 0L) == 0;
}

bool name_page(const Door& door, char* page) {
  constexpr int set_vma = 0x53564d41;
  return (door.is_libc ? prctl(set_vma, 0L, page, page_size, "test")
                       : syscall(SYS_prctl, set_vma, 0L, page, page_size, "test")) == 0;
}

constexpr PageChange lasting_changes[] = {
    {"protection", "PROT_NONE", Leaves::nothing_to_read, protect_page<PROT_NONE>},
    {"protection", "PROT_READ", Leaves::data, protect_page<PROT_READ>},
    {"key", "pkey_mprotect", Leaves::nothing_to_read, give_a_key},
    {"guard", "MADV_GUARD_INSTALL", Leaves::nothing_to_read, advise_page<guard_install>},
    {"seal", "mseal", Leaves::data, seal_page},
    {"advice", "MADV_DONTFORK", Leaves::data, advise_page<MADV_DONTFORK>},
    {"advice", "MADV_WIPEONFORK", Leaves::data, advise_page<MADV_WIPEONFORK>},
    {"advice", "MADV_DONTDUMP", Leaves::data, advise_page<MADV_DONTDUMP>},
    {"advice", "MADV_MERGEABLE", Leaves::data, advise_page<MADV_MERGEABLE>},
    {"advice", "mbind", Leaves::data, interleave_page},
    {"advice", "PR_SET_VMA", Leaves::data, name_page},
    {"lock", "mlock", Leaves::data, lock_page},
    {"lock", "mlock2", Leaves::data, lock_page_on_fault},
    {"hole", "munmap", Leaves::nothing_to_read, unmap_page},
    {"hole", "mremap from it", Leaves::nothing_to_read, move_page_away},
    {"overlay", "mmap of a file", Leaves::other_data, map_file_over},
    {"overlay", "mremap of a file", Leaves::other_data, move_file_over},
    {"overlay", "shmat", Leaves::other_data, attach_segment_over},
    {"pipe", "vmsplice", Leaves::other_data, give_to_pipe},
    {"faults", "userfaultfd", Leaves::nothing_to_read, register_for_faults}};

}  // namespace

std::span<const PageChange> page_changes() { return lasting_changes; }

void open_witnesses() {
  witness_file = memfd_create("witness", MFD_CLOEXEC);
  CHECK(ftruncate(witness_file, static_cast<off_t>(page_size)) == 0 && pipe2(witness_pipe, O_NONBLOCK) == 0);
  file_view = by_libc.map(nullptr, page_size, read_write, MAP_SHARED, witness_file);
  std::memset(file_view, 'A', page_size);

  // A segment that is marked for removal lasts while it is attached, and so ends with this process.
  witness_segment = shmget(IPC_PRIVATE, page_size, 0600);
  segment_view = witness_segment < 0 ? file_view : static_cast<char*>(shmat(witness_segment, nullptr, 0));
  shmctl(witness_segment, IPC_RMID, nullptr);
  std::memset(segment_view, 'A', page_size);
}

bool are_witnesses_intact() {
  char text[4096];
  for (ssize_t got = 0; (got = read(witness_pipe[0], text, sizeof text)) > 0;) {
    if (!holds_only_a(text, static_cast<std::size_t>(got))) return false;
  }
  return holds_only_a(file_view, page_size) && holds_only_a(segment_view, page_size);
}

}  // namespace test

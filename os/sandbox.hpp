// Seccomp filters. A filter may kill the process for a system call that its author did not expect, and no process can
// read its own filter. So under one, we do without every call that an ordinary program might never make.
#pragma once

#include <sys/syscall.h>

#include <atomic>

#include "os/libc.hpp"

namespace hf::os::sandbox {

// Fixed at start-up. Such a filter lets files be opened, since the loader has just done so.
inline constinit bool has_inherited_filter = false;

// Counts the program's calls that install a filter or prepare for one, from their start and unless they fail.
inline constinit std::atomic<int> confinements = 0;

// Then even opening a file may be forbidden.
inline bool is_confined() noexcept { return confinements.load(std::memory_order_relaxed) != 0; }

inline bool is_filtered() noexcept { return has_inherited_filter || is_confined(); }

// The calls that os::call answers with ENOSYS under a filter.
constexpr bool is_optional(long number) noexcept {
  switch (number) {
    // clang-format off
    case SYS_capget: case SYS_capset: case SYS_close_range: case SYS_flock: case SYS_fstatfs: case SYS_get_mempolicy:
    case SYS_getcpu: case SYS_getpriority: case SYS_getrusage: case SYS_ioctl: case SYS_mincore: case SYS_move_pages:
    case SYS_msync: case SYS_ppoll: case SYS_prctl: case SYS_process_vm_readv: case SYS_sched_getaffinity:
    case SYS_sched_getattr: case SYS_sched_getscheduler: case SYS_sched_setattr: case SYS_sched_setscheduler:
    case SYS_setpriority: case SYS_symlinkat: case SYS_sysinfo: case SYS_waitid:
      // clang-format on
      return true;
    default:
      return false;
  }
}

}  // namespace hf::os::sandbox

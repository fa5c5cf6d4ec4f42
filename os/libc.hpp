// What came after glibc 2.28 and Linux 4.18. A binary that is built against those uses the newer parts where it runs.
#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstring>

#include "os/arch/instructions.hpp"

// NOLINTBEGIN(cppcoreguidelines-macro-usage, readability-redundant-declaration)
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MADV_PAGEOUT
#define MADV_COLD 20
#define MADV_PAGEOUT 21
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_process_madvise
#define SYS_process_madvise 440
#endif
#ifndef SYS_landlock_restrict_self
#define SYS_landlock_restrict_self 446
#endif
#ifndef SYS_set_mempolicy_home_node
#define SYS_set_mempolicy_home_node 450
#endif
#ifndef SYS_mseal
#define SYS_mseal 462
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif

extern "C" {

[[gnu::weak]] extern char __libc_single_threaded;

#if !__GLIBC_PREREQ(2, 32)
extern const char* const sys_sigabbrev[];
#endif

#if !__GLIBC_PREREQ(2, 33)
struct mallinfo2 {
  std::size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
[[gnu::visibility("default")]] struct mallinfo2 mallinfo2() noexcept;
#pragma GCC diagnostic pop
#endif

}  // extern "C"
// NOLINTEND(cppcoreguidelines-macro-usage, readability-redundant-declaration)

namespace hf::libc {

// Whether pthread_create has never been called.
inline bool is_single_threaded() noexcept {
  if (__GLIBC_PREREQ(2, 32) || &__libc_single_threaded != nullptr) [[likely]]
    return __libc_single_threaded != 0;
  return !arch::has_multiple_threads();
}

// In English, which takes no lock and no memory.
inline const char* error_text(int error) noexcept {
#if __GLIBC_PREREQ(2, 32)
  const char* const text = strerrordesc_np(error);
#else
  const char* const text = error >= 0 && error < sys_nerr ? sys_errlist[error] : nullptr;
#endif
  return text != nullptr ? text : "Unknown error";
}

// Without "SIG". Null for a real-time one.
inline const char* signal_name(int number) noexcept {
#if __GLIBC_PREREQ(2, 32)
  return sigabbrev_np(number);
#else
  return number > 0 && number < NSIG ? sys_sigabbrev[number] : nullptr;
#endif
}

}  // namespace hf::libc

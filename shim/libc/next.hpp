// The definitions that our exports stand in front of.
//
// All are looked up at start-up. Later the loader's lock may be held by a library's constructor that waits for the
// caller, and a lookup would clear the error that the program is about to read from dlerror.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/loader.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses, readability-redundant-declaration)
extern "C" {
[[gnu::visibility("default")]] int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                                     void* module);
[[gnu::visibility("default")]] int __cxa_atexit(void (*destroy)(void*), void* object, void* module) noexcept;
[[gnu::visibility("default")]] int __cxa_thread_atexit_impl(void (*destroy)(void*), void* object,
                                                            void* module) noexcept;
}

// clang-format off
#define HF_PASSED_ON(F)                                                                                         \
  F(mmap) F(munmap) F(mremap) F(mprotect) F(pkey_mprotect) F(madvise) F(mlock) F(mlock2) F(munlock) F(mlockall) \
  F(shmat) F(shmdt) F(fallocate) F(posix_fallocate) F(vmsplice) F(ioctl) F(brk) F(sbrk) F(syscall) F(prctl)     \
  F(unshare) F(setns)                                                                                           \
  F(setuid) F(setgid) F(seteuid) F(setegid) F(setreuid) F(setregid) F(setresuid) F(setresgid) F(setgroups)      \
  F(initgroups) F(wait) F(waitpid) F(waitid) F(wait3) F(wait4) F(dlsym) F(dlclose)                              \
  F(__register_atfork) F(__cxa_atexit) F(__cxa_thread_atexit_impl)
// clang-format on

namespace hf::next {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"
#define HF_DEFINE(name) inline constinit loader::Next<decltype(::name)> name(#name);
HF_PASSED_ON(HF_DEFINE)
#undef HF_DEFINE
#pragma GCC diagnostic pop

inline void find_all() noexcept {
#define HF_FIND(name) name.get();
  HF_PASSED_ON(HF_FIND)
#undef HF_FIND
}

}  // namespace hf::next
// NOLINTEND(bugprone-macro-parentheses, readability-redundant-declaration)

// The one way in for the program's calls on memory. Its contract:
//
// - It never waits for another thread of the program's, or for the loader, and never calls malloc. The caller may be a
//   signal handler, a vfork child, or a collector that has stopped every other thread at an arbitrary instruction.
// - It returns what the kernel would have returned without us, and leaves errno alone.
// - Before the call we only measure and forget. We learn from it only if it succeeds.
// - Where a table is busy, the event is queued, or else the range becomes unknown. That costs speed, never data.
// - It can be left by siglongjmp: signals are blocked while a lock is held, and no lock is held during the call itself.
#pragma once

#include "runtime/memory_call.hpp"
#include "shim/libc/system_call.hpp"

namespace hf {

// Returns the result, or minus the error.
long observe(const SystemCall& call, Make make);

// For a call that has no system call of its own to show, such as sbrk. `make` is given `context`.
long observe(MemoryCall call, const SystemCall& context, Make make);

// For fallocate and posix_fallocate, which can allocate shared memory or punch a hole in it.
void before_fallocate(int descriptor, int mode, std::uint64_t offset, std::uint64_t length) noexcept;

}  // namespace hf

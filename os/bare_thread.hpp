// A thread that libc does not know of, so that a program with one thread keeps its unlocked stdio and shared_ptr.
//
// Its thread-local variables all start as zeros. Of libc it may call only what keeps no state, such as memcpy. There is
// one at a time, and it takes no signals.
#pragma once

namespace hf::os::bare_thread {

// Once the last one has returned from its function. Takes no lock of libc's.
[[nodiscard]] bool start(void (*run)() noexcept) noexcept;

void forget_in_child() noexcept;

}  // namespace hf::os::bare_thread

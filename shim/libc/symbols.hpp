// Makes every lookup of libc's allocator find ours.
//
// A preload comes first only in the global scope. RTLD_DEEPBIND, dlsym on a library's handle and RTLD_NEXT all reach
// libc's own definitions, and then blocks pass between two heaps. So we change the values in libc's symbol table, in
// this process's private copy of those few pages. No code is changed, and nothing is added to any call.
#pragma once

namespace hf {

// At start-up, before anything has been allocated.
void redirect_libc_allocator() noexcept;

}  // namespace hf

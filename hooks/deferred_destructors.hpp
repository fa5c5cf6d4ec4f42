// A hook's thread_local object has to outlast the frees that the program's own destructors make.
#pragma once

namespace hf {

// False without memory.
bool defer_thread_destructor(void (*destroy)(void*), void* object) noexcept;
void run_deferred_destructors() noexcept;

}  // namespace hf

// Users' hooks coming in: through HUGEFIRST_HOOKS, or by a call.
#pragma once

#include <hugefirst/hook.h>

namespace hf::plugins {

void load_all() noexcept;

// Returns a status, and tells the user why a hook is refused.
int register_hook(const hugefirst_hook& hook) noexcept;

// Whether this thread is running a plugin's constructors or its start function.
bool is_loading() noexcept;

// An exit handler.
void close_hooks(void* unused) noexcept;

}  // namespace hf::plugins

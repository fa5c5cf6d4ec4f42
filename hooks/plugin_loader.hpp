// Users' hooks coming in: through HUGEFIRST_HOOKS, or by a call.
#pragma once

namespace hf::plugins {

void load_all() noexcept;

// Whether this thread is running a plugin's constructors or its start function.
bool is_loading() noexcept;

// An exit handler.
void close_hooks(void* unused) noexcept;

}  // namespace hf::plugins

// Users' hooks coming in: through HUGEFIRST_HOOKS, or by a call.
#pragma once

#include <hugefirst/hook.h>

namespace hf::plugins {

void load_all() noexcept;

// Returns a status, and tells the user why a hook is refused.
int register_hook(const hugefirst_hook& hook) noexcept;

// Whether this thread is running a plugin's constructors or its start function.
bool is_loading() noexcept;

struct ExitCallback {
  void (*call)(void* context);
  void* context;
  bool is_for_quick_exit_too;
};

// Returns a status.
int at_exit(ExitCallback callback) noexcept;

// For _exit.
void call_quick_callbacks() noexcept;

// An exit handler. The callbacks come first, while the plugins still have their objects.
void close_hooks(void* unused) noexcept;

}  // namespace hf::plugins

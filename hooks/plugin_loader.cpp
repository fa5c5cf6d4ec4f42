#include "hooks/plugin_loader.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <hugefirst/hook.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <utility>

#include "core/plugin_list.hpp"
#include "hooks/deferred_destructors.hpp"
#include "hooks/dispatch.hpp"
#include "hooks/registry.hpp"
#include "os/loader.hpp"
#include "os/own_threads.hpp"
#include "os/path_template.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"

namespace hf::plugins {
namespace {

using Reason = Text<KiB>;

// While a plugin loads: its thread, and why its last hook was refused.
constinit std::atomic<const ThreadState*> loading_thread = nullptr;
constinit Reason* refusal = nullptr;

struct ExitSlot {
  ExitCallback callback;
  std::atomic<bool> is_due;
};
constinit std::array<ExitSlot, registry::max_active_hooks> exit_callbacks{};
constinit std::atomic<std::size_t> exit_count = 0;

// The latest first, as with atexit.
void call_exit_callbacks(bool is_quick) noexcept {
  for (std::size_t i = std::min(exit_count.load(), exit_callbacks.size()); i-- > 0;) {
    auto& [callback, is_due] = exit_callbacks[i];
    if ((!is_quick || callback.is_for_quick_exit_too) && is_due.exchange(false)) callback.call(callback.context);
  }
}

struct Arguments {
  int count = 0;
  std::array<char*, max_plugin_words + 1> words{};
};

// In storage that lasts, so that a plugin may keep its argv.
Arguments& split(std::string_view entry) noexcept {
  static constinit std::array<Arguments, max_plugins> lists{};
  static constinit std::array<char, 2 * max_option_bytes> storage{};
  static constinit std::size_t lists_used = 0, storage_used = 0;
  Arguments& arguments = lists[lists_used++];
  while (!trim(entry).empty()) {
    const std::string_view word = take_word(entry).value_or("");
    char* const copy = storage.data() + std::exchange(storage_used, storage_used + word.size() + 1);
    std::ranges::copy(word, copy);
    arguments.words[static_cast<std::size_t>(arguments.count++)] = copy;
  }
  return arguments;
}

bool is_shipped_name(std::string_view name) noexcept { return name.find_first_of("/.") == std::string_view::npos; }

std::string_view nearest_shipped(std::string_view name) noexcept {
  NearestName nearest(name);
  for (const std::string_view known : {"fail", "forbid", "spill"}) nearest.consider(known);
  return nearest.name();
}

// Without it, a check would pass that has checked nothing.
bool is_needed(std::string_view name, bool is_missing) noexcept {
  const bool guards =
      is_shipped_name(name) ? nearest_shipped(name) == "forbid" : name.starts_with("forbid") && !name.ends_with(".so");
  return !config.are_plugins_defaults && (guards || (config.needs_plugins && (is_missing || is_shipped_name(name))));
}

void* open_plugin(std::string_view name, Reason& reason) noexcept {
  Text<PATH_MAX> path;
  const bool is_shipped = is_shipped_name(name);
  if (is_shipped) {
    const std::string_view library = loader::module_path(reinterpret_cast<const void*>(&load_all));
    path(first(library, library.rfind('/') + 1), "hugefirst/", name, ".so");
  } else {
    // People mean the file in this folder by "mine.so", and the loader would look only along its search path.
    const bool is_here = name.find('/') == std::string_view::npos && access(name.data(), F_OK) == 0;
    path(is_here ? "./" : "");
    path(take_home(name, variable_in(environ, "HOME"), path));
  }
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle != nullptr) return handle;
  if (is_shipped && access(path.c_str(), F_OK) != 0) {
    reason("no shipped plugin has this name (", Printable{path.view()}, " does not exist)");
    if (const auto meant = nearest_shipped(name); !meant.empty() && meant != name)
      reason("; did you mean ", meant, '?');
  } else {
    reason(Printable{dlerror()});
  }
  if (name.find_first_of(",:=") != std::string_view::npos)
    reason("; separate plugins with ; and arguments with spaces");
  return nullptr;
}

// False if it could not even be loaded.
bool start_plugin(Arguments& arguments, Reason& reason) noexcept {
  const std::size_t hooks_before = registry::active_count(), callbacks_before = exit_count;
  void* const handle = open_plugin(arguments.words[0], reason);
  if (handle == nullptr) return false;
  const auto* const entry = static_cast<const hugefirst_plugin_entry*>(loader::symbol(handle, "hugefirst_plugin"));
  if (entry != nullptr && (entry->version == 0 || entry->version > HUGEFIRST_INTERFACE_VERSION)) {
    reason("it has interface version ", entry->version, ", and this library has ", HUGEFIRST_INTERFACE_VERSION);
  } else if (entry != nullptr && entry->start != nullptr) {
    const char* const failure = entry->start(arguments.count, arguments.words.data());
    if (failure != nullptr) reason("it failed to start: ", Printable{failure});
  } else if (registry::active_count() == hooks_before && refusal->view().empty()) {
    reason("it registered no hook and has no HUGEFIRST_PLUGIN entry");
  }
  if (!refusal->view().empty()) reason(reason.view().empty() ? "its hook was refused: " : ": ", refusal->view());
  if (!reason.view().empty()) {
    registry::truncate(hooks_before);
    exit_count = callbacks_before;
  }
  return true;
}

}  // namespace

void load_all() noexcept {
  std::string_view list = config.plugins;
  for (std::string_view entry; !(entry = take_entry(list)).empty();) {
    Arguments& arguments = split(entry);
    Reason reason, last_refusal;
    Dispatch dispatch;
    const DispatchScope scope(dispatch);
    refusal = &last_refusal;
    loading_thread = &this_thread;
    const bool is_loaded = start_plugin(arguments, reason);
    loading_thread = nullptr;
    refusal = nullptr;
    dlerror();
    if (reason.view().empty()) continue;
    const bool ends_run = is_needed(arguments.words[0], !is_loaded);
    warn("plugin ", Printable{arguments.words[0]},
         ends_run ? " is needed, so the program is not run: " : " is left out: ", reason.view());
    if (ends_run) os::call(SYS_exit_group, 2);
  }
}

bool is_loading() noexcept { return loading_thread.load(std::memory_order_relaxed) == &this_thread; }

int register_hook(const hugefirst_hook& hook) noexcept {
  Text<512> complaint;
  const registry::Added added = registry::add(hook, Origin::user, complaint);
  if (added.status != HUGEFIRST_OK) {
    if (!is_loading()) warn("a hook was refused: ", complaint.view());
    if (is_loading() && refusal->view().empty()) (*refusal)(complaint.view());
  } else if (added.is_new && !is_loading()) {
    loader::keep_loaded(reinterpret_cast<const void*>(hook.allocate));
    // Runs before the destructors of the objects that exist now, which is to say the hook's.
    abi::__cxa_atexit(close_hooks, nullptr, nullptr);
  }
  return added.status;
}

int at_exit(ExitCallback callback) noexcept {
  const std::size_t index = exit_count++;
  if (index >= exit_callbacks.size()) return HUGEFIRST_ERROR_TOO_MANY_HOOKS;
  exit_callbacks[index].callback = callback;
  exit_callbacks[index].is_due = true;
  loader::keep_loaded(reinterpret_cast<const void*>(callback.call));
  abi::__cxa_atexit(close_hooks, nullptr, nullptr);
  return HUGEFIRST_OK;
}

void call_quick_callbacks() noexcept {
  if (exit_count != 0 && !os::own_threads::is_vfork_child()) call_exit_callbacks(true);
}

void close_hooks(void* /*unused*/) noexcept {
  registry::is_closed = true;
  call_exit_callbacks(false);
  run_deferred_destructors();
}

}  // namespace hf::plugins

#include "shim/start.hpp"

#include <cxxabi.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "hooks/fast_path.hpp"
#include "hooks/host.hpp"
#include "hooks/plugin_loader.hpp"
#include "hooks/registry.hpp"
#include "hooks/rules.hpp"
#include "host/calls/static_data.hpp"
#include "host/common/glibc_thresholds.hpp"
#include "host/malloc/allocator.hpp"
#include "host/mappings/events.hpp"
#include "os/check.hpp"
#include "os/inherited_filter.hpp"
#include "os/loader.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "os/own_threads.hpp"
#include "os/signals.hpp"
#include "os/standard_error.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/process.hpp"
#include "shim/cuda.hpp"
#include "shim/fork.hpp"
#include "shim/late_trace.hpp"
#include "shim/libc/next.hpp"
#include "shim/libc/other_allocator.hpp"
#include "shim/libc/other_heaps.hpp"
#include "shim/libc/symbols.hpp"
#include "shim/libc/syscall.hpp"
#include "shim/options.hpp"
#include "shim/record.hpp"
#include "shim/report.hpp"
#include "trace/session.hpp"

extern "C" void* __libc_stack_end;
extern "C" void* __tls_get_addr(void* index);

namespace hf {
namespace {

constinit std::atomic<const ThreadState*> starter = nullptr;

// libc sets environ in its constructor, and a program's preinit functions run before that.
char** find_environment() noexcept {
  if (environ != nullptr) return environ;
  const auto* const argument_count = static_cast<const long*>(__libc_stack_end);
  return static_cast<char**>(__libc_stack_end) + *argument_count + 2;
}

// Only an emulator can give an x86-64 program another.
void check_page_size() noexcept {
  if (getauxval(AT_PAGESZ) == page_bytes) return;
  warn("pages here are of ", Bytes{getauxval(AT_PAGESZ)}, ", not ", Bytes{page_bytes},
       ", so host and pinned memory are left alone");
  config.space_policy[Space::host] = config.space_policy[Space::pinned] = Policy{HUGEFIRST_OFF};
  config.mappings = false;
}

void build_chain() noexcept {
  registry::set_last_hook(Space::host, host_hook::hook);
  cuda::start();
  rules::start();
  for (const Space space : spaces) {
    Text<256> complaint;
    const auto hook = rules::hook_for(space);
    if (hook && registry::add(*hook, Origin::built_in, complaint).status != HUGEFIRST_OK) warn(complaint.view());
  }
}

void note_static_data() noexcept {
  const os::NotWaiting not_waiting;
  if (const loader::ListReader reader; reader) mappings::note_static_data_from(*_r_debug.r_map);
}

[[gnu::constructor]] void construct() noexcept {
  const os::SavedErrno saved;
  ensure_started();
  report::start();
  if (mappings::is_on) note_static_data();
  // With no module, and before the loader's own handler is registered: so it runs after every library's destructors.
  if (config.is_enabled) abi::__cxa_atexit([](void*) { trace::session::end_at_exit(); }, nullptr, nullptr);
  plugins::load_all();
  report::announce();
}

[[gnu::destructor]] void destruct() noexcept {
  plugins::close_hooks(nullptr);
  report::finish(report::Ending::exit);
}

}  // namespace

bool start_now() noexcept {
  const ThreadState* first = nullptr;
  if (!starter.compare_exchange_strong(first, &this_thread)) {
    while (first != &this_thread && !has_started) sched_yield();
    return has_started;
  }
  const os::SavedErrno saved;
  os::read_page_size();
  hook_fast_path::start();
  os::standard_error::remember();
  read_options(find_environment());
  if (config.is_enabled && !os::sandbox::is_confined()) os::sandbox::look_for_inherited_filter(find_environment());
  check_page_size();
  const bool follows_mappings = config.follows_mappings();
  other_allocator = find_other_allocator(config.space_policy[Space::host].has_value());
  if (other_allocator != OtherAllocator::none) config.space_policy[Space::host] = Policy{HUGEFIRST_OFF};
  loader::loader_code.set(reinterpret_cast<const void*>(&__tls_get_addr));
  os::find_libc_functions();
  next::find_all();
  find_next_syscall();
  if (config.is_enabled) os::own_threads::adopt_process();
  if (config.is_enabled) process::remember(find_environment());
  if (follows_mappings || config.policy(Space::host).is_auto()) numa::note_starting_cpus();
  record::start();
  glibc::read_environment(find_environment());
  host::start();
  if (!host::is_off) {
    redirect_libc_allocator();
    other_heaps::guard_next_allocator();
  }
  fork::install_handlers();
  if (!config.trace_folder.empty())
    trace::session::begin({config.trace_folder, config.trace_run, config.trace_sample_bytes, config.trace_limit_bytes});
  build_chain();
  host::open_fast_path();
  mappings::follows_private = follows_mappings;
  mappings::is_on = (follows_mappings || (!config.mappings && rules::has_any_for_shared())) &&
                    other_allocator != OtherAllocator::sanitizer && !is_sanitized;
  os::descriptors_are_the_programs = true;
  late_trace::start();
  has_started = true;
  return true;
}

}  // namespace hf

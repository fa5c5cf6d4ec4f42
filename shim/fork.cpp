#include "shim/fork.hpp"

#include <pthread.h>

#include "hooks/dispatch.hpp"
#include "host/background/thread.hpp"
#include "host/malloc/allocator.hpp"
#include "host/medium/medium.hpp"
#include "host/pages/hugetlb_fork.hpp"
#include "host/pages/page_pool.hpp"
#include "os/descriptors.hpp"
#include "os/module_list.hpp"
#include "os/own_threads.hpp"
#include "runtime/config.hpp"
#include "runtime/fast_path_limit.hpp"
#include "runtime/levels.hpp"
#include "runtime/locks.hpp"
#include "shim/cuda.hpp"
#include "shim/late_trace.hpp"
#include "shim/record.hpp"
#include "shim/report.hpp"
#include "trace/session.hpp"

namespace hf::fork {
namespace {

// A signal handler may fork while its thread is inside malloc. Both processes then finish that call when it returns.
constinit thread_local bool is_interrupted = false, holds_locks = false;

// Not the outer two: those are held during calls to the driver, whose own handler may have taken its lock by now.
void take_locks() noexcept {
  locks::take_all<first_inner_lock, first_lock_under_jemalloc>();
  medium::lock_arenas();
  if (!host::is_off) hf_je_before_fork();
  locks::take_all<first_lock_under_jemalloc, first_trace_lock>();
}

void drop_locks(bool is_child) noexcept {
  locks::drop_all<first_lock_under_jemalloc, first_trace_lock>();
  if (!host::is_off) hf_je_after_fork(is_child);
  medium::unlock_arenas();
  locks::drop_all<first_inner_lock, first_lock_under_jemalloc>();
  // jemalloc makes its mutexes anew in a child, and does not unlock them.
  os::held_mutexes = 0;
}

void before() noexcept {
  is_interrupted = os::held_mutexes != 0;
  // Shared with a child, a kept huge page would be split by the next write to it.
  if (!is_interrupted) page_pool::purge(unlimited);
  holds_locks = !is_interrupted && !os::is_only_thread();
  if (holds_locks) take_locks();
  cuda::note_fork();
  record::prepare_fork();
  hugetlb_fork::prepare();
}

void in_parent() noexcept {
  hugetlb_fork::finish_in_parent();
  if (holds_locks) drop_locks(false);
  background::note_fork();
}

void in_child() noexcept {
  hugetlb_fork::finish_in_child();
  record::restart_in_child();
  if (holds_locks) drop_locks(true);
  if (config.is_enabled) os::own_threads::adopt_process();
  os::forget_file_threads();
  loader::forget_other_threads();
  host::restart_in_child();
  trace::session::restart_in_child();
  late_trace::restart_in_child();
  levels::restart_in_child();
  if (is_interrupted) return;
  locks::reset_outer_in_child();
  fast_path::keep_scopes(hook_thread.scope_policy[Space::host] ? 1 : 0);
  cuda::restart_in_child();
  settled::restart_in_child(host::give_back);
  report::restart_in_child();
  host::trim_in_child();
  background::start_in_child();
}

}  // namespace

void install_handlers() noexcept { pthread_atfork(before, in_parent, in_child); }

}  // namespace hf::fork

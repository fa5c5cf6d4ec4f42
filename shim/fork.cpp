#include "shim/fork.hpp"

#include <pthread.h>

#include "host/allocator.hpp"
#include "host/hugetlb_fork.hpp"
#include "host/large/blocks.hpp"
#include "host/page_pool.hpp"
#include "runtime/locks.hpp"
#include "shim/cuda.hpp"
#include "shim/live.hpp"
#include "shim/report.hpp"
#include "trace/sampler.hpp"

namespace hf::fork {
namespace {

void before_fork() noexcept {
  // Shared with a child, a kept huge page would be split by the next write to it.
  page_pool::purge(unlimited);
  // Not the outer two: those are held during calls to the driver, whose own handler may have taken its lock by now.
  locks::take_all<first_inner_lock, first_lock_under_jemalloc>();
  cuda::note_fork();
}

void in_child() noexcept {
  locks::reset_outer_in_child();
  locks::drop_all<first_inner_lock, first_lock_under_jemalloc>();
  host::restart_in_child();
  cuda::restart_in_child();
  settled::restart_in_child(large_blocks::give_back);
  report::restart_in_child();
  trace::sampler::restart_in_child();
}

}  // namespace

void install_inner_handlers() noexcept {
  pthread_atfork(
      [] {
        locks::take_all<first_lock_under_jemalloc, first_trace_lock>();
        live::prepare_fork();
        hugetlb_fork::prepare();
      },
      [] {
        hugetlb_fork::finish_in_parent();
        locks::drop_all<first_lock_under_jemalloc, first_trace_lock>();
      },
      [] {
        hugetlb_fork::finish_in_child();
        live::restart_in_child();
        locks::drop_all<first_lock_under_jemalloc, first_trace_lock>();
      });
}

void install_outer_handlers() noexcept {
  pthread_atfork(before_fork, locks::drop_all<first_inner_lock, first_lock_under_jemalloc>, in_child);
}

}  // namespace hf::fork

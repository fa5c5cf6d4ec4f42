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

// The two before it are held during calls to the driver, whose own fork handler may have taken its lock by now.
constexpr Lock first_lock = Lock::hooks;

void before_fork() noexcept {
  // Shared with a child, a kept huge page would be split by the next write to it.
  page_pool::purge(unlimited);
  lock_all<first_lock, first_lock_under_jemalloc>();
  cuda::note_fork();
}

void in_child() noexcept {
  for (const Lock lock : {Lock::peer_access, Lock::pinning}) mutexes[static_cast<std::size_t>(lock)] = {};
  unlock_all<first_lock, first_lock_under_jemalloc>();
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
        lock_all<first_lock_under_jemalloc, Lock::count>();
        live::prepare_fork();
        hugetlb_fork::prepare();
      },
      [] {
        hugetlb_fork::finish_in_parent();
        unlock_all<first_lock_under_jemalloc, Lock::count>();
      },
      [] {
        hugetlb_fork::finish_in_child();
        live::restart_in_child();
        unlock_all<first_lock_under_jemalloc, Lock::count>();
      });
}

void install_outer_handlers() noexcept {
  pthread_atfork(before_fork, unlock_all<first_lock, first_lock_under_jemalloc>, in_child);
}

}  // namespace hf::fork
